"""Advice for the errors that only a GPU raises. The texts are from torch 2.11 on an H100."""

import pytest

from distlab.diagnosis import endings
from distlab.diagnosis.evidence import Raised, RankState

CONVOLUTION = "Input type (torch.cuda.FloatTensor) and weight type ({}) should be the same"


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("CUDA error: device-side assert triggered", "out of range"),
        ("ProcessGroupNCCL does not support recvAnysource", "`src`"),
        ("CUDA out of memory. Tried to allocate 1024.00 GiB.", "smaller batch"),
        (CONVOLUTION.format("torch.FloatTensor"), ".to(device)"),
    ],
)
def test_a_gpus_error_gets_its_fix(text, advice):
    assert advice in endings.first_exception([(0, Raised("RuntimeError", text, (), "", 0))]).fix


def test_another_dtype_on_the_same_gpu_is_not_blamed_on_the_device():
    error = Raised("RuntimeError", CONVOLUTION.format("torch.cuda.HalfTensor"), (), "", 0)
    assert endings.first_exception([(0, error)]).fix == ""


def test_an_abort_names_a_cuda_tensor_sent_over_gloo():
    (finding,) = endings.explain_failure([RankState(0, exit_code=-6)])
    assert "`send` a CUDA tensor" in finding.fix
