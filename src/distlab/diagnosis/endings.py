"""Explain a launch that ended in an exception, a death or a timeout: the cause, not its echoes."""

import re
import signal
from collections.abc import Mapping, Sequence
from dataclasses import replace

from distlab.core.findings import Finding, Location, name_ranks
from distlab.core.text import some_of
from distlab.diagnosis.evidence import Raised, RankState, user_lines

# What a healthy rank raises when one of its peers has gone.
_ECHO = re.compile(
    r"Connection (closed|reset) by peer|Broken pipe|Socket (unexpectedly )?closed|Read error"
    r"|remote process exited|Horovod has been shut down"
)
# Horovod, DDP's constructor and TORCH_DISTRIBUTED_DEBUG=DETAIL find some mismatches themselves.
_MISMATCH = re.compile(
    r"Mismatched [\w ]+: One rank|DDP expects same model"
    r"|appears not to match sizes of the same param|Detected mismatch between collectives"
)
_MAX_TEXT = 1500
_WAITING = (
    "A rank that is shown in a call is waiting for the others to make it too. Look at what those "
    "are doing."
)

_SIGNAL_FIXES = {
    "SIGKILL": "SIGKILL comes from outside the process: a `kill -9`, a scheduler or the operating "
    "system. `dmesg` or the scheduler's log may say which.",
    "SIGABRT": "A library gave up, and its last words are in the rank's output. Gloo does this "
    "when ranks pass tensors of different sizes to one call, and when ranks that share a GPU "
    "`send` a CUDA tensor.",
    "SIGBUS": "Is shared memory full? DataLoader workers pass batches through /dev/shm. Use fewer "
    "workers, or start Docker with --shm-size=1g.",
    "SIGSEGV": "Compiled code touched memory that it does not own. Run the line on one rank to "
    "narrow it down.",
}
_EXCEPTION_FIXES = {
    r"out of memory|can't allocate memory|MemoryError": "Use a smaller batch, or accumulate "
    "gradients over several small ones. Mixed precision saves memory too.",
    r"shared memory|shm|No space left on device.*torch_": _SIGNAL_FIXES["SIGBUS"],
    r"initialize the default process group twice": "The process group is ready when your code "
    "starts, so leave out init_process_group here.",
    r"Expected all tensors to be on the same device|Input type \(torch\.cuda\.\w+\) and weight "
    r"type \(torch\.\w+\)": "Move the model and every batch with `.to(device)`.",
    r"device-side assert": "A GPU reports an error late, so the fault is on this line or before. "
    "It is usually a label or an index that is out of range. Run on the CPU to see the line.",
    r"^BdbQuit": "The debugger was quit, or its input ended. Its command `c` lets a rank go on.",
    r"does not support recvAnysource": "NCCL must know the sender. Give `recv` its `src`.",
}
#: What `%%ranks` defines, and what any other code writes in its place.
_OF_THE_MAGIC = {
    "rank": "dist.get_rank()",
    "world_size": "dist.get_world_size()",
    "device": "distlab.device()",
}


def is_echo(error: Raised) -> bool:
    return bool(_ECHO.search(error.text))


def is_nccl_internal(error: Raised) -> bool:
    """Return whether NCCL blames itself, as it does when two ranks' first messages cross."""
    return "ncclInternalError" in error.text or "internal error - please report" in error.text


def explain_failure(states: Sequence[RankState], oom_kills: int = 0) -> list[Finding]:
    """Explain ranks that died or raised. `oom_kills` is the kernel's count for just now."""
    dead = [
        state
        for state in states
        if state.exit_code is not None and not state.raised and not state.finished
    ]
    raised = [(state.rank, state.raised) for state in states if state.raised]
    causes = [(rank, error) for rank, error in raised if not is_echo(error)]
    findings = _deaths(dead, oom_kills)
    left = [state.rank for state in states if state.finished]
    if left and not causes and not findings:
        cut_off = name_ranks(rank for rank, _ in raised)
        message = f"{name_ranks(left).capitalize()} had finished and gone when {cut_off} called"
        fix = "Every rank must call the same collectives in the same order, to the very end."
        places = (place for rank, error in raised for place in user_lines(rank, error.frames, 2))
        findings.append(Finding("rank-missing", "error", message, fix, tuple(places)))
    elif causes or not findings:
        findings.append(first_exception(causes or raised))
    return findings


def _deaths(dead: Sequence[RankState], oom_kills: int) -> list[Finding]:
    findings = []
    for code in dict.fromkeys(state.exit_code or 0 for state in dead):
        alike = [state for state in dead if state.exit_code == code]
        who = name_ranks(state.rank for state in alike).capitalize()
        name = ""
        if code < 0:
            name = (
                signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
            )
            message = f"{who} {'was' if len(alike) == 1 else 'were'} killed by {name}"
            fix = _SIGNAL_FIXES.get(name, "Look for what sent the signal.")
            if name == "SIGKILL" and oom_kills:
                message += (
                    ", out of memory\nThe kernel's OOM killer ended a process at that moment."
                )
                fix = "Use fewer ranks or loader workers, a smaller batch, or more memory."
        else:
            message = f"{who} exited with code {code} before finishing"
            fix = "Look for os._exit(), or a library that ends the process."
        places = [
            place
            for state in alike
            for place in user_lines(state.rank, state.stack, 1)
            or state.last_seen
            or [Location(state.rank)]
        ]
        findings.append(
            Finding("rank-killed", "error", message, fix, tuple(places), error_type=name)
        )
    return findings


def first_exception(raised: Sequence[tuple[int, Raised]]) -> Finding:
    """Explain the earliest exception, once for all ranks that raised it on one line."""
    _, first = min(raised, key=lambda pair: pair[1].time)
    alike = [
        rank for rank, error in raised if (error.kind, error.frames) == (first.kind, first.frames)
    ]
    text = first.text if len(first.text) <= _MAX_TEXT else first.text[:_MAX_TEXT] + " [...]"
    said = f"{first.kind}: {text}" if text else first.kind
    fix = next((fix for sign, fix in _EXCEPTION_FIXES.items() if re.search(sign, said)), "")
    places = [
        place for rank in alike for place in user_lines(rank, first.frames, 4) or [Location(rank)]
    ]
    if first.unused:
        return unused_parameters(
            {rank: error.unused for rank, error in raised if error.unused}, places
        )
    if _MISMATCH.search(first.text):
        everywhere = [
            place for rank, error in raised for place in user_lines(rank, error.frames, 2)
        ]
        fix = "Every rank must pass the same shapes, dtypes and root, and build the same model."
        message = f"The ranks disagree about a collective\n{text}"
        return Finding(
            "collective-mismatch", "error", message, fix, tuple(everywhere), first.kind, text
        )
    message = f"{name_ranks(alike).capitalize()} raised {said}"
    finding = Finding("rank-exception", "error", message, fix, tuple(places), first.kind, text)
    if name := first.missing_name:
        in_cell = any(
            frame.in_user_code and frame.file.startswith("cell ") for frame in first.frames
        )
        return replace(finding, fix=_missing_name_fix(name) if in_cell else "", missing_name=name)
    return finding


def _missing_name_fix(name: str) -> str:
    if name in _OF_THE_MAGIC:
        return f"Only a `%%ranks` cell has `{name}`. Here, call `{_OF_THE_MAGIC[name]}`."
    return (
        f"The notebook has no `{name}`. Is it misspelt? Ranks start fresh each time, so they get "
        "nothing that an earlier %%ranks cell made, unless both cells have `--keep NAME`."
    )


def unused_parameters(names: Mapping[int, Sequence[str]], places: Sequence[Location]) -> Finding:
    every = list(dict.fromkeys(name for rank in sorted(names) for name in names[rank]))
    listed = some_of(every, 40)
    return Finding(
        "unused-parameters",
        "error",
        f"DDP got no gradient for some parameters, on {name_ranks(names)}\n{listed}\nThey took no "
        "part in the last loss, so their bucket was never sent. It came to light here:",
        "Remove them, or freeze them with `requires_grad_(False)` before you wrap the model. If "
        "they are used only sometimes, pass `find_unused_parameters=True` to DDP. If you replace "
        "a layer, do so before you wrap.",
        tuple(places),
    )


def explain_timeout(states: Sequence[RankState], seconds: float) -> Finding:
    """Show where each rank was when the caller's limit passed."""
    fix = f"{_WAITING} If the work is only slow, allow more time."
    return Finding("timeout", "error", f"Stopped after {seconds:g} s", fix, _whereabouts(states))


def explain_interrupt(states: Sequence[RankState]) -> Finding:
    """Show where each rank was when the user stopped the run."""
    fix = _WAITING if any(state.activity for state in states) else ""
    return Finding(
        "interrupted",
        "error",
        "You stopped the ranks. This is where they were",
        fix,
        _whereabouts(states),
    )


def _whereabouts(states: Sequence[RankState]) -> tuple[Location, ...]:
    places = []
    for state in states:
        if state.finished:
            places.append(Location(state.rank, activity="finished"))
        else:
            lines = user_lines(state.rank, state.stack, 1) or [
                Location(state.rank, activity="running")
            ]
            places += [replace(line, activity=state.activity or line.activity) for line in lines]
    return tuple(places)
