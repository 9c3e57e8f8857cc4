"""Sort the audit's records, and gather the faults that its parts find."""

from collections import defaultdict

from distlab.core.findings import Finding, name_ranks
from distlab.core.text import some_of
from distlab.diagnosis.audit import records
from distlab.diagnosis.audit.coverage import Coverage
from distlab.diagnosis.audit.data import Data
from distlab.diagnosis.audit.fault import Fault
from distlab.diagnosis.audit.leaks import Leaks
from distlab.diagnosis.audit.replicas import Replicas
from distlab.diagnosis.audit.steps import Steps
from distlab.diagnosis.disagreements import Locate
from distlab.diagnosis.records import Audited, Site


class Auditor:
    def __init__(self) -> None:
        self._replicas, self._data, self._leaks, self._steps = Replicas(), Data(), Leaks(), Steps()
        self._writers: dict[str, dict[int, Site]] = defaultdict(dict)
        self._stopped: dict[int, str] = {}

    def add(self, rank: int, record: Audited) -> None:
        match record:
            case records.Weights():
                self._replicas.add(rank, record)
            case records.Retracted():
                self._replicas.retracted.add(record.model)
            case records.DataParallel():
                self._data.teams.add(record.ranks)
            case records.Trained():
                self._data.trained[rank][record.number] = record
            case records.Epoch():
                self._data.epochs[rank].append(record)
            case records.Samples():
                self._leaks.add(rank, record)
            case records.Stepped():
                self._steps.counts[rank] = record.count
            case records.Idle():
                self._steps.idle[rank] = record
            case records.NonFinite():
                self._steps.add(rank, record)
            case records.Wrote():
                self._writers[record.path][rank] = record.site
            case records.AuditStopped():
                self._stopped[rank] = record.reason

    def findings(self, locate: Locate) -> list[Finding]:
        faults = [
            *self._steps.faults(),
            *self._replicas.faults(self._data.same_batches),
            *self._data.faults(),
            self._leaks.fault(self._data.teams),
            self._shared_write(),
            self._incomplete(),
        ]
        return [fault.located(locate) for fault in faults if fault]

    def coverage(self, made_calls: bool) -> Coverage:
        steps, data = self._steps.counts, self._data
        no_step = "" if steps else "no optimizer step"
        chances = {
            "replicas-diverged": (self._replicas.compared_weights, no_step or "no known copies"),
            "gradients-not-exchanged": (len(steps) > 1, no_step or "one rank trains"),
            "nothing-learns": (bool(steps), no_step),
            "non-finite": (bool(steps), no_step),
            "learning-rates-differ": (self._replicas.compared_rates, no_step or "no shared model"),
            "data-not-sharded": (data.compared_ranks, "no data-parallel model's input"),
            "same-order-every-epoch": (data.compared_epochs, "no second shuffled epoch"),
            "samples-repeated": (data.compared_streams, "no stream"),
            "validation-leak": (
                any(self._leaks.comparable(data.teams)),
                "no evaluation to compare",
            ),
            "evaluation-padded": (data.compared_shards, "no sharded evaluation"),
            "shared-write": (bool(self._writers), "no file written"),
            "collective-mismatch": (made_calls, "no collective"),
        }
        return Coverage(
            max(steps.values(), default=0),
            tuple(code for code, (seen, _) in chances.items() if seen),
            {code: why for code, (seen, why) in chances.items() if not seen},
        )

    def _shared_write(self) -> Fault | None:
        if not (shared := {path: who for path, who in self._writers.items() if len(who) > 1}):
            return None
        writers = dict(sorted(next(iter(shared.values())).items()))
        return Fault(
            "shared-write",
            f"{name_ranks(writers).capitalize()} write the same file\n{some_of(list(shared), 3)}",
            "Writes that overlap can corrupt it, and otherwise only the last one stays. Write it "
            "under `if rank == 0:`, or put the rank in its name.",
            writers.items(),
            "warning",
        )

    def _incomplete(self) -> Fault | None:
        if not self._stopped:
            return None
        return Fault(
            "audit-incomplete",
            f"The audit did not examine the whole run, on {name_ranks(self._stopped)}\n"
            + max(self._stopped.values()),
            "The run itself was not affected, but it may have faults that are not listed.",
            [],
            "warning",
        )
