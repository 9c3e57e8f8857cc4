"""The launcher on GPUs."""

import pytest
import torch
import torch.distributed as dist

import distlab
from distlab.profiling import summarize


def add_up():
    tensor = torch.tensor([dist.get_rank() + 1.0], device=distlab.device())
    dist.all_reduce(tensor)
    return str(tensor.device), tensor


def test_smoke_one_rank_gets_a_gpu_and_its_result_comes_back_on_the_cpu():
    ((device, tensor),) = distlab.launch(add_up, ranks=1).results
    assert (device, tensor.device.type, tensor.item()) == ("cuda:0", "cpu", 1)


@pytest.mark.distinct
@pytest.mark.gpus(2)
def test_each_rank_gets_its_own_gpu():
    results = distlab.launch(add_up).results
    assert [(device, tensor.item()) for device, tensor in results] == [("cuda:0", 3), ("cuda:1", 3)]


def test_too_many_ranks_run_on_the_cpu_or_share_if_asked(gpus):
    total = (gpus + 1) * (gpus + 2) / 2
    for asked, kind in (("auto", "cpu"), ("cuda", "cuda")):
        results = distlab.launch(add_up, ranks=gpus + 1, device=asked).results
        assert {(device.partition(":")[0], tensor.item()) for device, tensor in results} == {
            (kind, total)
        }


@pytest.mark.distinct
def test_the_callers_device_arrives_as_each_ranks_own(gpus):
    device = torch.device("cuda", 0)
    for asked, expected in (("cpu", ["cpu"] * 2), ("cuda", ["cuda:0", f"cuda:{1 % gpus}"])):
        run = distlab.launch(lambda: str(torch.ones(1).to(device).device), device=asked)
        assert run.results == expected


@pytest.mark.real
def test_the_doctor_all_reduces_and_finds_no_fault_with_the_gpus(gpus):
    report = distlab.doctor()
    assert (report.ok, report.facts.usable_gpus) == (True, gpus)
    assert report.facts.engines["torch"].where == ("GPU" if gpus > 1 else "CPU")


@pytest.mark.real
def test_triton_compiles():
    def work():
        numbers = torch.arange(9.0, device=distlab.device())
        return torch.compile(lambda x: (x * x + 1).sum())(numbers).item()

    assert distlab.launch(work, ranks=1).results == [213]


@pytest.mark.real
def test_a_profile_holds_kernels():
    def work():
        square = torch.randn(2048, 2048, device=distlab.device())
        with distlab.profile("products") as profiler:
            for _ in range(11):
                (square @ square).sum().item()
                profiler.step()

    (rank,) = summarize(distlab.launch(work, ranks=1).profiles["products"]).ranks
    assert rank.device == "GPU"
    assert rank.kernels


@pytest.mark.real
def test_a_planted_allocation_is_the_peak_in_its_span():
    def work():
        kept = torch.ones(100_000_000, dtype=torch.uint8, device=distlab.device())
        with distlab.profile("planted", steps=3, warmup=2, memory=True) as profiler:
            for _ in range(5):
                with distlab.span("small"):
                    kept.clone()
                with distlab.span("large"):
                    kept.repeat(4)
                profiler.step()
        return torch.cuda.max_memory_allocated()

    run = distlab.launch(work, ranks=1)
    memory = summarize(run.profiles["planted"]).ranks[0].memory
    assert (memory.device, memory.span, memory.operator) == ("GPU 0", "large", "aten::repeat")
    assert memory.peak_bytes == run.results[0] == pytest.approx(500_000_000, rel=0.01)


def test_a_model_comes_back_whole():
    def work():
        model = torch.nn.Linear(1000, 1000).to(distlab.device())
        return model, model.weight.double().sum().item()

    ((model, total),) = distlab.launch(work, ranks=1).results
    assert model.weight.device.type == "cpu"
    assert model.weight.double().sum().item() == pytest.approx(total)


UNREAD = """
import os, distlab, torch, torch.distributed as dist
torch.cuda.set_device(device := distlab.device())
if not dist.is_initialized(): dist.init_process_group("nccl")
dist.all_reduce(torch.ones(1, device=device))
table, index = torch.nn.Embedding(3, 2).to(device), torch.tensor([0, 7], device=device)
if "PRETEND_GPUS" in os.environ:
    def fail(_): raise RuntimeError("CUDA error: device-side assert triggered")
    torch.cuda.synchronize = fail
elif dist.get_rank() == 0:
    table(index[:1])
    torch.cuda._sleep(2 * 10**9)  # so the error comes after the program's end
    table(index[1:])
"""


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.gpus(2))])
@pytest.mark.parametrize("as_script", [False, True])
def test_a_gpu_error_that_is_never_read_fails_the_run(ranks, as_script, run_script, tmp_path):
    (script := tmp_path / "train.py").write_text(UNREAD)
    with pytest.raises(distlab.RunFailed, match="out of range"):
        if as_script:
            run_script(ranks, script)
        else:
            distlab.launch(lambda: exec(UNREAD, {}), ranks=ranks)
