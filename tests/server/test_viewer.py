"""The viewer's pages, from a real `distlab serve`."""

import gzip
import io
import json
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from urllib.parse import quote
from urllib.request import urlretrieve
from zipfile import ZipFile

import psutil
import pytest
from matplotlib.image import imread
from playwright.sync_api import expect

import distlab
from distlab.core import runs
from distlab.profiling import summarize
from distlab.server import trace_cache, viewer
from made_traces import event, trace, write
from support import Lab, browser_page, fetch, need_horovod, wait_for

expect.set_options(timeout=60_000)

MARKUP = "<img src=x onerror=alert(1)>"
PATHS = [
    "/",
    "/compare?run=good&run=good",
    "/runs/good/",
    "/runs/good/timeline",
    "/runs/good/all-ranks.json.gz",
    "/runs/good/files/rank-0.json",
    "/perfetto/index.html",
    "/static/viewer.js",
    "/tensorboard/",
]


@pytest.fixture
def lab(tmp_path, workspace):
    with Lab(tmp_path / "log") as running:
        running.runs = write(workspace / "runs/good", trace(0), trace(1)).parent

        def get(path):
            """The final answer, past any "reading" page."""

            def ready():
                answer = fetch(running.viewer + path, running.token)
                return answer[0] != 202 and "reading…" not in answer[1] and answer

            return wait_for(ready)

        running.get = get
        yield running


def test_every_route_needs_the_token_and_names_no_other_host(lab):
    for pattern, *_ in viewer.ROUTES:
        assert any(re.fullmatch(pattern, path.partition("?")[0]) for path in PATHS), pattern
    for path in PATHS:
        status, _, headers = lab.get(path)
        assert status == 200, path
        policy = headers["Content-Security-Policy"]
        assert "default-src 'self'" in policy
        assert not re.search(r"\*|https?:|\.\w+", policy), policy
        assert fetch(lab.viewer + path)[0] == fetch(lab.viewer + path, "wrong")[0] == 403
        assert fetch(f"{lab.url}/viewer{path}")[0] in (302, 403)
        assert fetch(f"{lab.url}/viewer{path}", lab.token)[0] == 200


def test_bad_files_are_named_and_the_other_runs_show(lab):
    (lab.runs / "empty.json").touch()
    (lab.runs / "notes.txt").write_text("hello")
    (write(lab.runs / "half", trace()) / "cut.json.gz").write_bytes(gzip.compress(b"{}" * 99)[:-9])
    (lab.runs / "half/run.json").write_text("[")
    (lab.runs / os.fsdecode(b"caf\xe9.json")).write_text(json.dumps(trace()))
    page = lab.get("/")[1]
    for said in (
        "empty.json: it is empty",
        "notes.txt: it is not JSON",
        "cut.json.gz: it is cut",
        "half/run.json",
    ):
        assert said in page
    assert page.count('type="checkbox"') == 3
    assert "aten::mm" in lab.get(f"/runs/{quote('caf�.json')}/")[1]
    assert "aten::mm" in lab.get("/runs/half/")[1]
    for path, status in (
        ("/compare?run=good&run=empty.json", 400),
        ("/runs/empty.json/timeline", 404),
    ):
        answer = lab.get(path)
        assert (answer[0], "it is empty" in answer[1]) == (status, True)
    write(lab.runs / "half", trace(data=9000))
    assert "input-bound" in lab.get("/runs/half/")[1]
    assert "Traceback" not in lab.said


def test_names_stay_text(lab):
    content, name = trace(), f"{MARKUP} #?%s&é"
    content["traceEvents"].append(event(f"aten::{MARKUP}", 1000, 5))
    runs.RunWriter(write(lab.runs / name, content), runs.RunRecord(MARKUP, last={MARKUP: 1}))
    (lab.runs / name / f"{MARKUP}.json").touch()
    name = quote(name, safe="")
    for path in (
        "/",
        f"/runs/{name}/",
        f"/runs/{name}/timeline",
        f"/compare?run={name}&run={name}",
    ):
        status, page, _ = lab.get(path)
        assert (status, MARKUP in page, "&lt;img src=x" in page) == (200, False, True)
    assert MARKUP not in lab.get(f"/runs/x{name}/")[1]


def test_nothing_leads_out_of_the_runs_folder(lab, tmp_path):
    outside = write(tmp_path / "outside", {"traceEvents": [event("aten::secret", 0, 1)]})
    writer = runs.RunWriter(outside, runs.RunRecord("secret"))
    writer.add(runs.Scalars(0, 1, {"secret": 1}))
    (events,) = outside.glob("rank-0/*")
    links = {
        "linked": outside,
        "loose.json": outside / "rank-0.json",
        "good/inner": outside,
        "good/more.json": outside / "rank-0.json",
        "good/run.json": outside / "run.json",
        f"good/{events.name}": events,
    }
    for name, target in links.items():
        (lab.runs / name).symlink_to(target)
    for path in ("/", "/runs/good/", "/tensorboard/data/plugin/scalars/tags"):
        assert "secret" not in lab.get(path)[1]
    for path in (
        *("/runs/linked/", "/runs/loose.json/", "/runs/%2e%2e/", "/runs/..%2f..%2foutside/"),
        *("/runs/good/files/more.json", "/runs/good/files/inner/rank-0.json"),
        "/runs/good/files/..%2f..%2f..%2foutside%2frank-0.json",
        f"/runs/good/files/{outside}/rank-0.json",
        "/perfetto/..%2f__init__.py",
    ):
        assert lab.get(path)[0] in (403, 404), path


def test_a_slow_trace_holds_up_no_other_page(lab):
    content = json.dumps(trace(waits=[1000] * 50_000))
    assert len(content) > trace_cache.LARGE_BYTES
    (lab.runs / "large.json").write_text(content)

    def readers():
        return [
            child
            for child in psutil.Process(lab.process.pid).children()
            if "summary" in child.cmdline()
        ]

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(fetch, f"{lab.viewer}/runs/large.json/", lab.token)
        (reader,) = wait_for(readers)
        reader.send_signal(signal.SIGSTOP)
        assert waiting.result()[0] == 202
    assert "reading…" in fetch(lab.viewer, lab.token)[1]
    assert [lab.get(path)[0] for path in PATHS[1:]] == [200] * len(PATHS[1:])
    reader.kill()
    assert "large.json: it could not be read" in lab.get("/")[1]


def train():
    import torch

    with distlab.profile("real") as profiler:
        for step in range(6):
            torch.distributed.all_reduce(torch.ones(9))
            distlab.log(step=step, loss=1 / (step + 1))
            profiler.step()


def expect_timeline(page, *tracks):
    frame = page.frame_locator("#perfetto")
    for track in tracks:
        expect(frame.locator(".pf-track__title", has_text=track).first).to_be_visible()
    row = frame.locator(".pf-track__header", has_text=tracks[-1]).first

    def has_bars():
        pixels = imread(io.BytesIO(row.screenshot()))[:, 300:, :3]
        return (pixels.max(axis=2) - pixels.min(axis=2) > 0.25).sum() > 100  # not grey

    wait_for(has_bars)


@pytest.mark.parametrize("way", [pytest.param("own port", marks=pytest.mark.long), "proxy"])
def test_from_the_list_to_perfetto_a_comparison_and_tensorboard(lab, way):
    with browser_page() as page:
        asked = []
        page.context.on("response", lambda response: asked.append(response.url))
        base = lab.viewer if way == "own port" else f"{lab.url}/viewer"
        page.goto(f"{base}/?token={lab.token}")
        distlab.launch(train)
        page.get_by_label("Compare good").check()
        page.get_by_label("Compare real").check()  # it appears with no reload
        page.get_by_role("button", name="Compare two runs").click()
        expect(page.get_by_role("heading", name="After: real")).to_be_visible()
        page.get_by_role("link", name="real", exact=True).click()
        expect(page.locator(".distlab-rank")).to_have_count(2)
        with page.expect_download() as download:
            page.get_by_role("link", name="Download the trace").click()
        assert b"gloo:all_reduce" in gzip.decompress(download.value.path().read_bytes())
        page.get_by_role("link", name="Open the timeline").click()
        expect_timeline(page, "rank 0, CPU", "rank 1, CPU", "communication", "training loop")
        page.get_by_role("link", name="TensorBoard").click()
        expect(page.locator("scalar-card", has_text="loss")).to_contain_text("rank-1")
        assert page.outside == []
        origin = base.removesuffix("/viewer")
        assert [
            request for request in asked if not request.startswith((origin, "blob:", "data:"))
        ] == []


def test_a_horovod_timeline_opens_in_perfetto(lab):
    def work():
        import horovod.torch as hvd
        import torch

        for _ in range(9):
            hvd.allreduce(torch.ones(100_000), name="weights")

    need_horovod()
    distlab.launch(work, engine="horovod", env={"HOROVOD_TIMELINE": lab.runs / "timeline.json"})
    with browser_page() as page:
        page.goto(f"{lab.viewer}/?token={lab.token}")
        page.locator("tr", has_text="Horovod timeline").get_by_role(
            "link", name="Timeline", exact=True
        ).click()
        expect_timeline(page, "allreduce.weights", "Thread")


def test_odd_names_and_large_files_pass_through_the_proxy(lab):
    name = "a #1?b=%41&é"
    with (write(lab.runs / name, trace()) / "x#?.json").open("wb") as file:
        file.truncate(150_000_000)
    base = f"{lab.url}/viewer/runs/{quote(name, safe='')}"
    lab.get(f"/runs/{quote(name, safe='')}/")
    assert "aten::mm" in fetch(f"{base}/", lab.token)[1]
    status, body, _ = fetch(f"{base}/files/x%23%3F.json", lab.token)
    assert (status, len(body)) == (200, 150_000_000)
    assert "Traceback" not in lab.said


def test_jobs_in_one_zip_are_shown_compared_and_downloaded_apart(lab, tmp_path):
    with ZipFile(lab.runs / "log.zip", "w") as archive:
        for job, rank in product(range(2), range(2)):
            content = trace(rank, data=9000 * job) | {"baseTimeNanoseconds": job * 10**12}
            archive.writestr(f"{job}{rank}.json", json.dumps(content))
    assert "the newest of 2 jobs" in lab.get("/")[1]
    pages = [lab.get(f"/runs/log.zip/{query}")[1] for query in ("?job=1", "")]
    assert [(page.count("distlab-rank"), "input-bound" in page) for page in pages] == [
        (2, False),
        (2, True),
    ]
    assert "10.0 ms to 19.0 ms" in lab.get("/compare?run=log.zip&run=log.zip&job=1&job=2")[1]
    assert lab.get("/runs/log.zip/?job=3")[0] == 404
    address = f"{lab.viewer}/runs/log.zip/all-ranks.json.gz?job=1&token={lab.token}"
    (job,) = summarize(urlretrieve(address, tmp_path / "all.json.gz")[0]).jobs
    assert [rank.step_us for rank in job.ranks] == [10_000] * 2


def test_a_run_whose_process_was_killed_does_not_stay_running(lab):
    program = "import distlab; distlab.log(loss=1); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        (record,) = lab.runs.glob("*/run.json")
        os.utime(record, (0, 0))
        wait_for(lambda: ">running<" in lab.get("/")[1], 10)
        process.kill()
    os.utime(record, (0, time.time() - runs.SILENT_SECONDS))
    assert ">killed<" in lab.get("/")[1]


def test_the_token_form_back_and_a_restart(tmp_path, workspace):
    for name in ("first", "second"):
        runs.RunWriter(write(workspace / "runs" / name, trace()), runs.RunRecord("twin")).close(
            "finished"
        )
    with browser_page() as page:
        with Lab(tmp_path / "log") as lab:
            page.goto(f"{lab.viewer}/compare?run=first&run=second")
            for token in ("wrong", lab.token):
                page.get_by_label("Token").fill(token)
                page.get_by_role("button").click()
                expect(page.get_by_text("That is not the token")).to_have_count(
                    int(token == "wrong")
                )
            for folder in ("in first", "in second"):
                expect(page.get_by_text(folder)).to_be_visible()
            page.get_by_role("link", name="Runs", exact=True).click()
            for index in range(2):
                page.get_by_label("Compare twin").nth(index).check()
            (button := page.get_by_role("button", name="Compare two runs")).click()
            expect(page.get_by_role("heading", name="Before and after")).to_be_visible()
            page.go_back()
            expect(button).to_be_enabled()
        expect(page.get_by_role("alert")).to_contain_text("does not answer")
        with Lab(tmp_path / "log", "--viewer-port", lab.ports[1]):
            expect(page.get_by_role("alert")).to_contain_text("has restarted")
            expect(page.get_by_text("keeps itself up to date")).to_be_hidden()
