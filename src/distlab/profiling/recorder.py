"""Write a launch's scalars and traces to run folders, where the viewer finds them."""

import sys
import time
from dataclasses import replace
from pathlib import Path

from distlab.core import runs


class Recorder:
    """The first message makes the run's folder, unless the ranks have agreed on a `shared_folder`.

    The first profile joins the scalars' run. Each later one is a run of its own, to compare with.
    Only a recorder that `leads` writes run.json.
    """

    def __init__(
        self, record: runs.RunRecord, shared_folder: Path | None = None, leads: bool = True
    ) -> None:
        self.record, self._shared_folder, self._leads = record, shared_folder, leads
        self._writer: runs.RunWriter | None = None
        self._profiles: dict[tuple[str, int], runs.RunWriter] = {}
        self._writable = True

    @property
    def folder(self) -> Path | None:
        return self._writer.folder if self._writer else None

    @property
    def profiles(self) -> list[tuple[str, Path]]:
        return [(name, writer.folder) for (name, _), writer in self._profiles.items()]

    def add(self, message: runs.Scalars | runs.Traced) -> None:
        if not self._writable:
            return
        try:
            if isinstance(message, runs.Scalars):
                self._main_run(self.record.name).add(message)
            else:
                self._run_for(message).add_trace(message)
        except OSError as error:
            self._give_up_writing(error)

    def close(self, status: str) -> None:
        try:
            for writer in filter(None, {self._writer, *self._profiles.values()}):
                writer.close(status)
        except OSError as error:
            self._give_up_writing(error)

    def print_profiles(self) -> None:
        for name, folder in self.profiles if self._leads else ():
            print(f"distlab: the profile {name!r} is in {folder}", file=sys.stderr)

    def _main_run(self, name: str) -> runs.RunWriter:
        if not self._writer:
            folder = self._shared_folder or runs.create_run_folder(name)
            self._writer = runs.RunWriter(folder, self.record, self._leads)
        return self._writer

    def _run_for(self, traced: runs.Traced) -> runs.RunWriter:
        key = traced.name, traced.repeat
        if not self._profiles:
            self._profiles[key] = self._main_run(traced.name)
        elif key not in self._profiles:
            if self._shared_folder:
                number = len(self._profiles) + 1
                folder = Path(f"{self._shared_folder}_{number}-{runs.slug(traced.name)}")
            else:
                folder = runs.create_run_folder(traced.name)
            record = replace(self.record, name=traced.name, last={}, started=time.time())
            self._profiles[key] = runs.RunWriter(folder, record, self._leads)
        return self._profiles[key]

    def _give_up_writing(self, error: OSError) -> None:
        # A full disk is no reason to stop training.
        if self._writable:
            print(
                f"distlab: logged values and profiles are not being saved: {error}", file=sys.stderr
            )
        self._writable = False
