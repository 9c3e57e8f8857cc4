"""What can be known of the images without building them: the lock files and the workflows."""

import os
import shutil
import subprocess
import sys
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from distlab.machine import horovod_build
from support import ROOT, need

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def pins(path):
    lines = (ROOT / path).read_text().splitlines()
    return [Requirement(line) for line in lines if not line.startswith("#")]


def image_requirements():
    command = [sys.executable, ROOT / "container/requirements.py", ROOT / "pyproject.toml"]
    return subprocess.check_output(command, text=True).splitlines()


def test_the_images_requirements_take_in_the_extras_that_it_names():
    names = {Requirement(line).name for line in image_requirements()}
    assert {"torch", "jupyterhub", "s3fs", "gymnasium"} <= names
    assert not {"distlab", "torchvision", "pytest"} & names


def test_the_lock_is_current():
    """If not, run tools/lock."""
    wanted = [*image_requirements(), *PYPROJECT["project"]["optional-dependencies"]["dev"]]
    wanted += ["pip", *PYPROJECT["build-system"]["requires"], *horovod_build._BUILD_NEEDS]
    locked = {}
    for pin in pins("constraints.txt"):
        (specifier,) = pin.specifier
        assert specifier.operator == "=="
        locked.setdefault(canonicalize_name(pin.name), []).append(specifier.version)
    for requirement in map(Requirement, wanted):
        if requirement.name != "distlab":
            versions = locked.get(canonicalize_name(requirement.name))
            assert versions, f"{requirement} is not locked"
            assert all(version in requirement.specifier for version in versions), requirement


def test_the_shared_lock_leaves_the_version_of_cuda_open():
    shared = {pin.name for pin in pins("constraints.txt")}
    for flavour in ("cuda", "cu126"):
        own = {pin.name for pin in pins(f"container/{flavour}.txt")}
        assert {"cuda-toolkit", "cuda-bindings"} <= own
        assert not own & shared


def test_actionlint_accepts_every_workflow():
    actionlint = need(shutil.which("actionlint"), "actionlint")
    workflows = list((ROOT / ".github/workflows").iterdir())
    done = subprocess.run([actionlint, *workflows], text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("flavour", ["cuda", "cpu"])
def test_a_tag_is_published_under_a_name_that_a_registry_takes(flavour, tmp_path):
    job = yaml.safe_load((ROOT / ".github/workflows/images.yml").read_text())["jobs"]["publish"]
    assert flavour in job["strategy"]["matrix"]["flavour"]
    steps = {step.get("name"): step.get("run") for step in job["steps"]}
    script = [steps["Name the image"], '. "$GITHUB_ENV"', 'docker() { echo "$@"; }', steps["Build"]]
    github = {
        "GITHUB_ENV": str(tmp_path / "env"),
        "GITHUB_REPOSITORY": "Some-One/DistLab",
        "GITHUB_REF_NAME": "release/v1.0+a",
        "FLAVOUR": flavour,
    }
    said = subprocess.check_output(
        ["bash", "-ec", "\n".join(script)], env=os.environ | github, text=True
    )
    image = "ghcr.io/some-one/distlab"
    assert f"FLAVOUR={flavour} " in said
    assert f"-t {image}:release-v1.0-a-{flavour} -t {image}:{flavour} ." in said
