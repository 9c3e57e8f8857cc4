"""A rank, kept or fresh, shows things and opens the debugger as a notebook does."""

import time

import pexpect
import pytest

from support import DISTLAB

EITHER = pytest.mark.parametrize(
    "magic", ["%%ranks 2 --device cpu", "%%ranks 2 --device cpu --keep team"], ids=["fresh", "kept"]
)


def of_type(output, kind):
    return [each[kind] for each in output.displays if "distlab-" not in str(each) and kind in each]


@EITHER
def test_tables_and_figures_are_shown_under_their_rank(magic, kernel):
    kernel.run("import pandas, matplotlib.pyplot as plt; from IPython.display import HTML")
    cell = """
if rank == 1:
    print("before")
    display(HTML("<b>bold</b>"), 5)
    plt.plot([1, 2]), plt.show()
    plt.plot([2, 1])
pandas.DataFrame({"a": [7]}) if rank else None"""
    output = kernel.run(magic + cell)
    assert (output.error, len(of_type(output, "image/png"))) == ("", 2)
    assert ["<b>bold" in each or "<table" in each for each in of_type(output, "text/html")] == [
        1,
        1,
    ]
    assert output.text == "[rank 1] before\n[rank 1]\n[rank 1] 5\n" + "[rank 1]\n" * 3


def test_a_cleared_output_is_replaced_and_a_flood_is_cut(kernel):
    imports = "%%ranks 1 --device cpu\nfrom IPython.display import HTML, clear_output, display\n"
    output = kernel.run(imports + "for n in range(3): clear_output(True), display(HTML(str(n)))")
    assert (output.text, of_type(output, "text/html")) == ("[rank 0]\n", ["0", "1", "2"])
    output = kernel.run(imports + "for n in range(250): display(HTML(str(n)))")
    assert (len(of_type(output, "text/html")), "50 displays left out" in output.text) == (200, True)


@EITHER
def test_tqdm_updates_in_place(magic, kernel):
    cell = """
from tqdm.auto import tqdm
for epoch in tqdm(range(2), desc="epochs"):
    for _ in tqdm(range(6), leave=False): time.sleep(0.1)"""
    output = kernel.run(magic + cell)
    assert output.text == ""
    assert any("/6" in each["text/plain"] for each in output.displays)
    bars = output.displays[-1]["text/plain"].splitlines()[1:]
    assert [bar[:21] for bar in bars] == [f"[rank {rank}] epochs: 100%" for rank in (0, 1)]


@EITHER
@pytest.mark.parametrize("stop", ["if rank == 1: breakpoint()", "dist.breakpoint(1)"])
def test_a_breakpoint_gives_a_prompt_on_its_rank(magic, stop, kernel):
    cell = f"{magic} --timeout 2\nx = torch.ones(1) * rank\n{stop}\ndist.all_reduce(x)\nprint(x)"

    def think():
        time.sleep(6 if "breakpoint()" in stop and "keep" in magic else 0)
        kernel.client.input("x += 40")

    output, prompts = kernel.typed(cell, "p rank * 11", think, "next", "continue")
    assert (output.error, prompts) == ("", ["[rank 1] (Pdb) "] * 4)
    assert "[rank 1] -> dist.all_reduce(x)\n[rank 1] 11\n" in output.text
    assert "[rank 0] tensor([41.])" in output.text
    assert "waited" not in output.text


def test_with_nobody_at_the_notebook_a_rank_goes_on(kernel):
    request = kernel.client.execute("%%ranks 1\nbreakpoint()\nprint('on')", allow_stdin=False)
    assert "(Pdb) continue\n[rank 0] on" in kernel.collect(request).text


def test_the_stop_button_at_a_prompt_keeps_the_ranks(kernel):
    cell = "%%ranks 2 --device cpu --keep team\nmine = rank\ndist.breakpoint(1)\nmine"
    output, _ = kernel.typed(cell, lambda: (time.sleep(0.3), kernel.manager.interrupt_kernel()))
    assert "[rank 1] -> mine\n" in output.text
    assert "keep their variables" in output.error
    assert "[rank 1] 1" in kernel.run("%%ranks --keep team\ndist.barrier(); mine").text


def test_after_an_exception_one_call_opens_the_failing_frame(kernel):
    kernel.run("def fit(width):\n    torch.ones(2) @ torch.ones(width)\n    dist.barrier()")
    assert "Rank 1 raised" in kernel.run("%%ranks 2 --device cpu --keep team\nfit(2 + rank)").error
    kernel.run("%%ranks --keep team --only 1\nrank")
    output, prompts = kernel.typed("team.debug()", "p width", "where", "quit")
    assert (output.error, prompts[0]) == ("", "[rank 1] (Pdb) ")
    assert "[rank 1] 3\n" in output.text
    assert "/distlab/" not in output.text
    assert "> <notebook>(2)fit()" in output.text
    kernel.run("%%ranks --keep team\nfit(2)")
    assert "No rank has raised" in kernel.run("team.debug()").error


def test_a_script_gets_a_prompt_in_a_terminal(tmp_path):
    (tmp_path / "train.py").write_text(
        "import torch.distributed as dist\ndist.init_process_group('gloo')\n"
        "x = 21 * dist.get_rank()\ndist.breakpoint(1)\nbreakpoint() if x else None\ndist.barrier()"
    )
    command, *arguments = map(str, [*DISTLAB, "run", "train.py"])
    with pexpect.spawn(command, arguments, cwd=tmp_path, timeout=90) as terminal:
        for line, said in (("p 2 * x", "42"), ("continue", r"train.py\(6\)")):
            terminal.expect_exact("[rank 1] (Pdb) ")
            terminal.sendline(line)
            terminal.expect(said)
        terminal.expect_exact("[rank 1] (Pdb) ")
        terminal.sendintr()
        terminal.expect(pexpect.EOF)
    assert terminal.exitstatus == 130
