"""The images that tools/build-test-images has built, and ways to run them."""

import os
import shutil
import subprocess
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import ROOT, need, need_private_network, wait_for


@pytest.fixture(scope="session")
def systems():
    need_private_network()
    return Path(need(os.environ.get("DISTLAB_SYSTEMS"), "make test-systems"))


class Runtime:
    """Runs the image. `options` go to the runtime, and `command` to the image."""

    def run(self, *command, options=(), timeout=900):
        done = subprocess.run(
            self.line(options, command),
            text=True,
            capture_output=True,
            timeout=timeout,
            env=self.environment,
            cwd="/",
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def started(self, log, ready, *command, options=()):
        return self.started_by(self.line(options, command), log, ready)

    @contextmanager
    def started_by(self, line, log, ready):
        """Leave it running until the block ends, then stop it as a user would."""
        with log.open("w") as file:
            process = subprocess.Popen(
                line, stdout=file, stderr=file, env=self.environment, cwd="/"
            )
        try:
            wait_for(lambda: ready in log.read_text() or process.poll() is not None, 120)
            assert process.poll() is None, log.read_text()
            yield process
        finally:
            process.terminate()
            process.wait(30)


class Docker(Runtime):
    """An image under Docker's own engine."""

    def __init__(self, systems, image="distlab"):
        self.folder, self.image = systems / "docker", image
        self.environment = {
            "PATH": f"{self.folder}/unpacked/usr/bin:{os.environ['PATH']}",
            "DOCKER_HOST": f"unix://{self.folder}/docker.sock",
        }

    def line(self, options, command):
        return ["docker", "run", "--rm", *options, self.image, *command]

    def command(self, *arguments):
        return subprocess.check_output(["docker", *arguments], env=self.environment, text=True)

    def shell(self, line, folder):
        subprocess.run(line, shell=True, check=True, env=self.environment, cwd=folder)

    @contextmanager
    def volume(self, name=None):
        name = name or f"distlab-{uuid.uuid4().hex}"
        self.command("volume", "rm", "-f", name)
        try:
            yield name
        finally:
            for container in self.command("ps", "-aq", f"--filter=volume={name}").split():
                subprocess.run(["docker", "rm", "-f", container], env=self.environment)
            wait_for(lambda: not self.command("ps", "-aq", f"--filter=volume={name}"))
            self.command("volume", "rm", "-f", name)


class Podman(Runtime):
    def __init__(self, systems):
        self.environment = {
            "PATH": os.environ["PATH"],
            "CONTAINERS_STORAGE_CONF": str(systems / "storage.conf"),
            "CONTAINERS_CONF": str(systems / "containers.conf"),
        }

    def line(self, options, command):
        return ["podman", "run", "--rm", *options, "localhost/distlab", *command]


class Apptainer(Runtime):
    """Runs as an ordinary user, with a home folder of their own."""

    def __init__(self, systems, home):
        self.home, self.image = home, systems / "sandbox"
        self.environment = {
            "PATH": f"{os.environ['PATH']}:{systems}/apptainer/bin",
            "HOME": str(home),
            "USER": "nobody",
        }

    def line(self, options, command):
        as_user = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
        return [*as_user, "singularity", "run", "--home", self.home, *options, self.image, *command]


@pytest.fixture(scope="module")
def docker(systems, tmp_path_factory):
    """The image that the README's line built, with its engine running."""
    # The engine accepts `--gpus` if it finds NVIDIA's hook. Ours has no driver to mount.
    hook = tmp_path_factory.mktemp("toolkit") / "nvidia-container-runtime-hook"
    hook.write_text("#!/bin/sh\ncat > /dev/null\n")
    hook.chmod(0o755)
    docker = Docker(systems)
    with subprocess.Popen(
        [ROOT / "tools/docker-engine", docker.folder, "run", "sh", "-c", "echo up; cat"],
        env=os.environ | {"PATH": f"{hook.parent}:{os.environ['PATH']}"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as engine:
        assert engine.stdout.readline() == b"up\n"
        yield docker
    subprocess.run(["ip", "link", "delete", "docker0"], check=True)


@pytest.fixture
def buildkit(systems, docker):
    return Docker(systems, "distlab:buildkit")


@pytest.fixture
def cu126(systems, docker):
    return Docker(systems, "distlab:cu126")


@pytest.fixture
def podman(systems):
    return Podman(systems)


@pytest.fixture
def apptainer(systems):
    home = systems / f"home-{uuid.uuid4().hex[:8]}"
    home.mkdir()
    os.chown(home, 65534, 65534)
    yield Apptainer(systems, home)
    shutil.rmtree(home)


@pytest.fixture(scope="session")
def run_notebooks():
    """A command that runs notebooks of the learner's folder inside an image."""
    program = (ROOT / "tests/systems/inside.py").read_text()
    return lambda *names: ["python", "-c", program, *names]
