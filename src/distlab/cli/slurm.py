"""`distlab slurm up`, `env` and `down`."""

import os
import shlex

from distlab.core.findings import BadInput


def up() -> None:
    """Start the practice cluster. Started from a notebook or JupyterLab, it ends with that."""
    from distlab.jobs import practice

    state = "is up" if practice.up() else "was up already"
    print(f"The practice cluster {state}, with the nodes n1 and n2.")
    print('To point a shell at it: eval "$(distlab slurm env)"')


def env() -> None:
    """Print shell lines that point Slurm's commands at the practice cluster, and at no other."""
    from distlab.jobs import practice

    # Even if it is down: a shell that ignores our exit code must not reach the site's cluster.
    for name, value in practice.changes(os.environ).items():
        print(f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}")
    if not practice.is_up():
        raise BadInput("The practice cluster is not running. Start it with `distlab slurm up`.")


def down() -> None:
    """End the practice cluster and its jobs."""
    from distlab.jobs import practice

    print(f"The practice cluster {'is down' if practice.down() else 'was not running'}.")
