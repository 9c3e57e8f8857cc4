"""What a job asks for, against what a site allows."""

from collections.abc import Iterator, Mapping

from distlab.jobs import units
from distlab.jobs.spec import Job, Limits

_SHOWN = {
    "nodes": lambda count: f"{count:g} nodes",
    "gpus_per_node": lambda count: f"{count:g} GPUs",
    "cpus_per_node": lambda count: f"{count:g} CPUs",
    "memory_per_node": lambda size: f"{units.as_size(round(size))} of memory",
    "time": lambda seconds: units.as_clock(round(seconds)),
}


def exceeded(asked: Mapping[str, float | None], limits: Limits) -> Iterator[tuple[str, str]]:
    """Yield each key of `asked` that is over its limit, with a sentence about it."""
    for key, value in asked.items():
        if value is not None and (limit := getattr(limits, key)) is not None and value > limit:
            yield (
                key,
                f"This asks for {_SHOWN[key](value)}, and the site allows {_SHOWN[key](limit)}",
            )


def asked_by(job: Job) -> dict[str, float | None]:
    values = (job.nodes.max, job.gpus_per_node, job.cpus, job.memory_per_node, job.time)
    return dict(zip(_SHOWN, values, strict=True))
