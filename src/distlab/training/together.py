"""Use storage on several ranks so that they all succeed or all fail."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from distlab.core.findings import BadInput
from distlab.training.store import CheckpointError, Store
from distlab.training.world import World


@dataclass(frozen=True)
class Together:
    """Runs storage actions on all ranks. `failing` begins the message of an error."""

    world: World
    store: Store
    failing: str

    def on_every_rank(self, action: Callable[[], Any]) -> list[Any]:
        """Return each rank's result. If one fails all raise, or the rest would wait for ever."""
        try:
            outcome = action()
        except BadInput as error:
            outcome = error
        except Exception as error:  # each storage library has errors of its own
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
            cause = " ".join(self.store.hide(str(cause)).split()).rstrip(".")
            outcome = CheckpointError(f"{self.failing}: {cause}.")
        outcomes = self.world.gather(outcome)
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
        return outcomes

    def on_rank_0(self, action: Callable[[], Any]) -> Any:
        return self.on_every_rank(action if self.world.rank == 0 else lambda: None)[0]
