"""A finding of the audit, before its lines of source have been looked up."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from distlab.core.findings import Finding, Location
from distlab.diagnosis.records import Site


@dataclass(frozen=True)
class Fault:
    code: str
    message: str
    fix: str
    sites: Iterable[tuple[int, Site]]
    severity: Literal["error", "warning"] = "error"

    def located(self, locate: Callable[[int, Site], list[Location]]) -> Finding:
        places = (
            place
            for rank, site in self.sites
            for place in locate(rank, site[:1]) or [Location(rank)]
        )
        return Finding(self.code, self.severity, self.message, self.fix, tuple(places))
