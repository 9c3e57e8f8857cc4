"""Run a command while loopback serves an index that is laid out as PyTorch's is.

    python tools/torch_index.py WHEELS PORT COMMAND...

WHEELS holds torch's CPU wheel, and wheels of its requirements. /whl/cpu offers those. /whl/cu126
offers an empty stand-in for that torch, with the real one's requirements. As on PyTorch's index,
each wheel's metadata is a file of its own, which pip 23 misreads for a name with an underscore.
"""

import hashlib
import subprocess
import sys
import tempfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote
from zipfile import ZipFile, ZipInfo

# As PyTorch's release workflow for CUDA 12.6 gives them.
CU126_REQUIREMENTS = [
    "cuda-toolkit[nvrtc,cudart,cupti,cufft,curand,cusolver,cusparse,cublas,cufile,nvjitlink,nvtx]"
    "==12.6.3",
    "cuda-bindings>=12.9.4,<13",
    "nvidia-cudnn-cu12==9.10.2.21",
    "nvidia-cusparselt-cu12==0.7.1",
    "nvidia-nccl-cu12==2.29.3",
    "nvidia-nvshmem-cu12==3.4.5",
    "triton",
]


def read_metadata(wheel: Path) -> bytes:
    with ZipFile(wheel) as archive:
        name, version = wheel.name.split("-")[:2]
        return archive.read(f"{name}-{version}.dist-info/METADATA")


def write_stand_in(cpu_wheel: Path, folder: Path) -> Path:
    version = cpu_wheel.name.split("-")[1].replace("+cpu", "+cu126")
    lines = ["Metadata-Version: 2.1", "Name: torch", f"Version: {version}"]
    lines += [f"Requires-Dist: {requirement}" for requirement in CU126_REQUIREMENTS]
    lines += [
        line
        for line in read_metadata(cpu_wheel).decode().splitlines()
        if line.startswith("Requires-Dist:") and "extra ==" not in line
    ]
    files = {
        "METADATA": "\n".join(lines),
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
        "RECORD": "",
    }
    wheel = folder / f"torch-{version}-py3-none-any.whl"
    with ZipFile(wheel, "w") as archive:
        for name, text in files.items():
            archive.writestr(ZipInfo(f"torch-{version}.dist-info/{name}"), text)
    return wheel


def publish(wheel: Path, root: Path, flavour: str) -> None:
    page = root / "whl" / flavour / wheel.name.split("-")[0].lower().replace("_", "-")
    page.mkdir(parents=True)
    (page.parent / wheel.name).symlink_to(wheel.resolve())
    metadata = read_metadata(wheel)
    (page.parent / f"{wheel.name}.metadata").write_bytes(metadata)
    digest = f"sha256={hashlib.sha256(metadata).hexdigest()}"
    (page / "index.html").write_text(
        f'<!DOCTYPE html><a href="/whl/{flavour}/{quote(wheel.name)}" '
        f'data-dist-info-metadata="{digest}" data-core-metadata="{digest}">{wheel.name}</a>'
    )


def main(wheels: str, port: str, *command: str) -> int:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for wheel in Path(wheels).glob("*.whl"):
            publish(wheel, root, "cpu")
            is_torch = wheel.name.startswith("torch-")
            publish(write_stand_in(wheel, root) if is_torch else wheel, root, "cu126")
        handler = partial(SimpleHTTPRequestHandler, directory=folder)
        with ThreadingHTTPServer(("127.0.0.1", int(port)), handler) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            return subprocess.run(command).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
