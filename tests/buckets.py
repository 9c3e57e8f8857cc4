"""A real S3 server and a GCS emulator, both on loopback."""

import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress

import fsspec
import pytest

from distlab.core import process_tree
from distlab.jobs import free_port
from support import need, need_private_network, wait_for


class Server:
    def __init__(self, scheme, command, folder, port):
        self.scheme, self.command, self.folder, self.port = scheme, command, folder, port

    def start(self):
        self.process = process_tree.start(
            self.command, cwd=self.folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )

        def answers():
            with suppress(Exception):
                files = fsspec.filesystem(self.scheme, use_listings_cache=False)
                if self.scheme == "s3" and not files.exists("bucket"):
                    files.mkdir("bucket")
                files.pipe_file("bucket/ready", b"yes")
                return files.cat_file("bucket/ready") == b"yes"

        wait_for(answers, 120)

    def kill(self):
        process_tree.kill(self.process)


@contextmanager
def bucket_server(scheme, folder):
    """It has a bucket called "bucket", and this process's variables lead to it."""
    need_private_network()
    port = free_port()
    with pytest.MonkeyPatch.context() as patch:
        if scheme == "s3":
            weed = need(shutil.which("weed"), "SeaweedFS")
            command = [
                weed,
                "server",
                "-dir=.",
                "-ip=127.0.0.1",
                "-ip.bind=127.0.0.1",
                "-s3",
                f"-s3.port={port}",
                f"-s3.port.grpc={free_port()}",
                "-master.volumeSizeLimitMB=16",
                "-volume.max=30",
                "-master.raftHashicorp",
            ]
            patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
            patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
            patch.setenv("AWS_MAX_ATTEMPTS", "1")
            for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
                patch.setenv(name, "dummy")
        else:
            command = [
                sys.executable,
                "-m",
                "gcp_storage_emulator",
                "start",
                "--host=127.0.0.1",
                f"--port={port}",
                "--default-bucket=bucket",
            ]
            patch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
            for protocol in ("gs", "gcs"):
                patch.setenv(f"FSSPEC_{protocol.upper()}_TOKEN", "anon")
                patch.setitem(fsspec.config.conf, protocol, {"token": "anon"})
        running = Server(scheme, command, folder, port)
        try:
            running.start()
            yield running
        finally:
            running.kill()
