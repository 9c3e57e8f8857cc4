"""Real kernels, servers and browsers for the tests."""

import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
import urllib.error
import urllib.request
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import nbformat
import psutil
import pytest
import torch
from jupyter_client.manager import start_new_kernel

import distlab
from distlab.jobs import loading, practice, rendering
from distlab.machine import horovod_build
from distlab.training import StopRequest
from distlab.workloads import loop

ROOT = Path(__file__).parents[1]
DISTLAB = [sys.executable, "-m", "distlab"]


def need(present, what):
    """Skip on a user's machine, and fail in CI."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
    return present


def cases(values, quick, name=str):
    """Return parameters for a test. Those that are not `quick` are left to `make test-long`."""
    marks = {True: [], False: [pytest.mark.long]}
    return [pytest.param(value, marks=marks[quick(value)], id=name(value)) for value in values]


def need_private_network():
    need(os.environ.get("DISTLAB_PRIVATE_NETWORK"), "tools/private-network")


def need_horovod():
    need(not horovod_build.problem(), "Horovod: run `distlab install horovod`")


def need_slurm():
    need_private_network()
    need(not practice.missing() and shutil.which("ssh") and shutil.which("rsync"), "Slurm and ssh")


def reference_data(name):
    """Return a public file that is not part of this repository. Mark the test `reference`."""
    need("DISTLAB_REFERENCE_DATA" in os.environ, "DISTLAB_REFERENCE_DATA")
    return Path(os.environ["DISTLAB_REFERENCE_DATA"]) / name


def rendered_examples():
    """Each example job, at its own site and at a generic one, for each target and step."""
    found = {}
    for path in sorted((ROOT / "workspace/jobs").glob("*.yaml")):
        job = loading.load_job(path).model_copy(update={"image": "localhost/distlab:latest"})
        steps = [step for step in rendering.STEPS if step == "train" or getattr(job, step)]
        for site, step, target in product({job.site, None}, steps, rendering.TARGETS):
            text = rendering.render(job, loading.load_site(site), target, step)
            found[f"{path.stem} {site} {step} {target}"] = site, text
    return found


def solution_namespace(notebook, *functions, **given):
    """Some of the functions that a solution defines."""
    cells = nbformat.read(ROOT / f"solutions/{notebook}.ipynb", 4).cells
    source, namespace = (
        "\n".join(cell.source for cell in cells if cell.cell_type == "code") + "\n",
        given,
    )
    for name in functions:
        exec(re.search(rf"(?m)^def {name}\(.*\n(?: .*\n|\n(?= ))+", source)[0], namespace)
    return namespace


def train(settings, ranks=2, engine="torch", log=lambda *_, **__: None, audit=False):
    """On warm ranks, which start a hundred times sooner than the command."""

    def work():
        torch.set_num_threads(1)
        return loop.train(settings, torch.device("cpu"), StopRequest(), log, nullcontext())

    run = distlab.launch(work, ranks=ranks, engine=engine, device="cpu", audit=audit)
    assert run.findings == []
    assert (
        len({(result.steps, result.weights_sha256, result.metric) for result in run.results}) == 1
    )
    return run.results[0]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


def alive(processes):
    left = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(process) if isinstance(process, int) else process
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                left.append(process)
    return left


@dataclass
class Output:
    text: str = ""
    error: str = ""
    displays: list = field(default_factory=list)

    @property
    def shown(self):
        return "\n".join(str(value) for data in self.displays for value in data.values())


class Kernel:
    def __init__(self, folder, first="import distlab, os, time, torch, torch.distributed as dist"):
        self.folder = folder
        environment = {**os.environ, "DISTLAB_WORKSPACE": str(folder)}
        environment["JPY_SESSION_NAME"] = str(folder / "this.ipynb")
        self.manager, self.client = start_new_kernel(cwd=folder, env=environment)
        self.process = psutil.Process(self.manager.provisioner.pid)
        assert not self.run(first).error

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)

    def run(self, code):
        return self.collect(self.client.execute(code, stop_on_error=False))

    def typed(self, code, *lines):
        """Run a cell, and answer its prompts. Return its output, and the prompts."""
        request, prompts = self.client.execute(code, stop_on_error=False, allow_stdin=True), []
        for line in lines:
            prompts.append(self.client.get_stdin_msg(timeout=60)["content"]["prompt"])
            line() if callable(line) else self.client.input(line)
        return self.collect(request), prompts

    def collect(self, request, until=None):
        """Gather a cell's output until it ends, or until `until(output)` holds."""
        output = Output()
        while not (until and until(output)):
            message = self.client.get_iopub_msg(timeout=90)
            kind, content = message["msg_type"], message["content"]
            if message["parent_header"].get("msg_id") != request:
                continue
            if kind == "stream":
                output.text += content["text"]
            elif kind == "error":
                output.error = "\n".join(content["traceback"])
            elif kind in ("display_data", "update_display_data", "execute_result"):
                output.displays.append(content["data"])
            elif kind == "status" and content["execution_state"] == "idle":
                break
        return output


class Lab:
    """A running `distlab serve`."""

    def __init__(self, log, *arguments, command=DISTLAB, **environment):
        self.log = log
        with log.open("w") as file:
            self.process = subprocess.Popen(
                [*command, "serve", *map(str, arguments)],
                stdout=file,
                stderr=file,
                cwd=log.parent,
                env={**os.environ, "HOME": str(log.parent), **environment},
            )

    def __enter__(self):
        try:
            wait_for(lambda: "Ctrl-C" in self.said or self.process.poll() is not None)
            links = re.findall(r"(http://[^/]+:(\d+))/\S*\?token=(\S+)", self.said)
            assert len(links) == 2, self.said
        except BaseException:
            self.__exit__()
            raise
        (self.url, port, self.token), (self.viewer, viewer_port, _) = links
        self.ports = int(port), int(viewer_port)
        return self

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGTERM)
        self.process.wait(20)

    @property
    def said(self):
        return self.log.read_text()


def installed_copy(source, folder):
    """Install from a "wheel" or from "git". Return the command, and what its environment needs."""
    # A new environment that borrows our dependencies. Its own distlab comes first on its path.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "env"], check=True)
    (packages,) = folder.glob("env/lib/*/site-packages")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    what = f"git+file://{ROOT}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", *offline, "--wheel-dir", folder, ROOT], check=True)
        (what,) = folder.glob("*.whl")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = folder / "env/bin/python"
    subprocess.run([python, *pip[1:], "install", *offline, "--ignore-installed", what], check=True)
    program = "import distlab; print(distlab.__file__)"
    assert subprocess.check_output([python, "-c", program], text=True).startswith(str(packages))
    shared = f"{sys.prefix}/share/jupyter"
    return [folder / "env/bin/distlab"], {"JUPYTER_PATH": shared, "JUPYTERLAB_DIR": f"{shared}/lab"}


class _NoRedirect(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_):
        return None


def fetch(url, token=None, data=None, **headers):
    """Status, body and headers, with no redirect followed."""
    if token:
        headers["Authorization"] = f"token {token}"
    opener = urllib.request.build_opener(_NoRedirect, urllib.request.ProxyHandler({}))
    try:
        response = opener.open(urllib.request.Request(url, data, headers), timeout=60)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.read().decode(errors="replace"), response.headers


def run_all(page):
    """Run the open notebook from the menu. Before its kernel is idle, that would do nothing."""
    page.locator("#jp-main-statusbar").get_by_text("| Idle").wait_for()
    menu(page, "Run", "Run All Cells")


def menu(page, name, *items):
    page.get_by_role("menuitem", name=name, exact=True).click()
    for item in items:
        page.locator(".lm-Menu-itemLabel").get_by_text(item, exact=True).click()


@contextmanager
def browser_page():
    """A Chromium page. Its `outside` list holds each request to another host, all refused."""
    from playwright.sync_api import sync_playwright

    chromium = need(shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        context = browser.new_context(viewport={"width": 1280, "height": 900})
        context.set_default_timeout(90_000)
        page = context.new_page()
        page.outside = []

        def refuse(route):
            page.outside.append(route.request.url)
            route.abort()

        context.route(re.compile(r"^https?://(?!127\.0\.0\.1[:/])"), refuse)
        try:
            yield page
        finally:
            browser.close()
