"""In a rank: pdb, with its prompt in the notebook or the terminal that started the ranks."""

import pdb
import re
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from types import FrameType, TracebackType
from typing import Any

import torch.distributed as dist

from distlab.core.storage import PACKAGE
from distlab.diagnosis.evidence import is_user_code
from distlab.probes import journal
from distlab.ranks import dialogue, wire

_CELL_FILE = re.compile(r"^.*/ipykernel_\d+/\d+\.py")
_torchs_breakpoint = dist.breakpoint
_reached: Counter[tuple[str, int]] = Counter()


class _Keyboard:
    def readline(self) -> str:
        line = dialogue.exchange(wire.Question("(Pdb) "))
        return "" if line is None else f"{line}\n"

    def isatty(self) -> bool:
        return False


class Debugger(pdb.Pdb):
    #: Called when the user first goes on.
    release: Callable[[], Any] | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.use_rawinput:  # or it was given streams of its own
            self.stdin, self.use_rawinput, self.prompt = _Keyboard(), False, ""  # type: ignore[assignment]
            self.nosigint = True

    def stop_here(self, frame: FrameType) -> bool:
        """Step through the user's code and the libraries that it calls, but not through ours."""
        ours = frame.f_code.co_filename.startswith(f"{PACKAGE}/")
        return super().stop_here(frame) and not ours and bool(journal.site_of(frame))

    def get_stack(self, *args: Any) -> tuple[list[tuple[FrameType, int]], int]:
        """Leave out the frames that lead to the user's code, and start in its innermost one."""
        stack, index = super().get_stack(*args)
        own = [n for n, (frame, _) in enumerate(stack) if is_user_code(frame.f_code.co_filename)]
        if not own:
            return stack, index
        is_post_mortem = args[0] is None
        return stack[own[0] :], (own[-1] if is_post_mortem else max(index, own[0])) - own[0]

    def format_stack_entry(self, *args: Any, **kwargs: Any) -> str:
        """Leave out the temporary file's name that a kernel gives to each cell."""
        return _CELL_FILE.sub("<notebook>", super().format_stack_entry(*args, **kwargs))

    def interaction(self, *args: Any) -> None:
        super().interaction(*args)
        release, self.release = self.release, None
        if release and not self.quitting:
            release()


def install() -> None:
    """Serve `breakpoint()`, pdb's own functions and `dist.breakpoint` from now on."""
    pdb.Pdb, dist.breakpoint = Debugger, _break_on_one_rank  # type: ignore[misc]


def _break_on_one_rank(rank: int = 0, skip: int = 0, timeout_s: float | None = 3600) -> None:
    """Stop one rank in the debugger, while the others wait. The first `skip` calls do nothing."""
    if not 0 <= rank < dist.get_world_size():
        raise ValueError(f"There is no rank {rank} among {dist.get_world_size()}.")
    frame = sys._getframe(1)
    _reached[line := (frame.f_code.co_filename, frame.f_lineno)] += 1
    if _reached[line] <= skip:
        return
    # torch's own function stops in its own frame. Given no rank, it only lengthens the group's
    # timeout, and waits for everybody.
    meet = partial(_torchs_breakpoint, -1, timeout_s=timeout_s)
    if dist.get_rank() != rank:
        return meet()
    debugger = Debugger()
    debugger.release = meet
    debugger.set_trace(frame)


def post_mortem(traceback: TracebackType | None) -> None:
    debugger = Debugger()
    debugger.reset()
    debugger.interaction(None, traceback)


def stop_stepping() -> None:
    if isinstance(getattr(sys.gettrace(), "__self__", None), Debugger):
        sys.settrace(None)
