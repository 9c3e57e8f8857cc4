"""A network link, and what each operation would cost on it. No torch is needed for this."""

import math
import re
from dataclasses import dataclass

from distlab.core.findings import BadInput

_NUMBER = r"(\d+(?:\.\d*)?|\.\d+)\s*"
_LINK = re.compile(
    rf"\s*{_NUMBER}(?i:([kmgt]))(?:(?i:bits?(?:/s)?)|bps|b/s)\s*(?:,\s*{_NUMBER}(us|µs|μs|ms|s)\s*)?"
)
_PREFIXES = {"k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}
_SECONDS = {"s": 1.0, "ms": 1e-3}


@dataclass(frozen=True)
class Link:
    """Each rank's connection to all the others: bytes a second each way, and one-way seconds."""

    bandwidth: float
    latency: float = 0.0

    def __str__(self) -> str:
        bits = self.bandwidth * 8
        rate = f"{bits / 1e9:g} Gbit/s" if bits >= 1e9 else f"{bits / 1e6:g} Mbit/s"
        return f"emulated {rate}{f', {self.latency * 1e3:g} ms' if self.latency else ''} link"

    def seconds(self, operation: str, size: int, ranks: int) -> float:
        """Return the time of a collective to which each rank gives, or from which it gets, `size`
        bytes.

        These are the costs of the usual algorithms: rings, and trees that stream the data.
        """
        others, depth = ranks - 1, math.ceil(math.log2(ranks))
        messages, multiple = {
            "all_reduce": (2 * others, 2 * others / ranks),
            "all_gather": (others, others),
            "reduce_scatter": (others, others),
            "broadcast": (depth, 1),
            "reduce": (depth, 1),
            "gather": (1, others),
            "scatter": (1, others),
            "all_to_all": (1, others / ranks),
            "barrier": (depth, 0),
        }[operation]
        return messages * self.latency + multiple * size / self.bandwidth if others else 0.0


def parse(text: object) -> Link:
    """Read "1Gbit" or "200Mbit,2ms"."""
    found = _LINK.fullmatch(text) if isinstance(text, str) else None
    if not found or not 0 < float(found[1]) < 1e9 or float(found[3] or 0) > 1e9:
        raise BadInput(
            'link must be a rate in bits, with a latency if you like: "1Gbit" or "200Mbit,2ms", '
            f"not {text!r}."
        )
    latency = float(found[3] or 0) * _SECONDS.get(found[4], 1e-6)
    return Link(float(found[1]) * _PREFIXES[found[2].lower()] / 8, latency)
