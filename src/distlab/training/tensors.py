"""torch.distributed.checkpoint, writing through a Store and reading without arbitrary pickles."""

import hashlib
import io
import pickle
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from enum import EnumType
from typing import IO, Any

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint import filesystem

from distlab.core import private
from distlab.core.versioned import Damaged
from distlab.training.store import Digests, Store

METADATA = ".metadata"
_HOME = "torch.distributed.checkpoint"
#: All that the library's own table of contents is made of, beside dtypes.
_ALLOWED = {
    "torch": {"Size"},
    f"{_HOME}.metadata": {
        "ChunkStorageMetadata",
        "Metadata",
        "MetadataIndex",
        "StorageMeta",
        "TensorProperties",
        "TensorStorageMetadata",  # and not BytesStorageMetadata, whose content is a pickle
    },
}


def _member(kind: Any, name: str) -> Any:
    """Stand in for getattr, for enums alone: Python up to 3.11.4 pickles an enum with it."""
    if not isinstance(kind, EnumType):
        raise pickle.UnpicklingError(f"it asks for the attribute {name}")
    return kind.__members__[name]


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("builtins", "getattr"):
            return _member
        is_dtype = module == "torch" and isinstance(vars(torch).get(name), torch.dtype)
        is_listed = name in _ALLOWED.get(module, ()) or (module, name) in private.METADATA_NAMES
        if not (is_dtype or is_listed):
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return super().find_class(module, name)


class _Hashing:
    """A stream that remembers what went into it."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.flush, self.tell = stream.flush, stream.tell
        self._write, self.digest = stream.write, hashlib.sha256()

    def write(self, data: bytes) -> int:
        self.digest.update(data)
        return self._write(data)

    def close(self) -> None:
        """Do nothing: the store closes the real stream, once it is on disk."""


class Files(filesystem.FileSystem):
    """One checkpoint's files, as the library sees them. The manifest makes its rename needless."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name = store, name
        self.written: Digests = {}

    @contextmanager
    def create_stream(self, path: Any, mode: str) -> Iterator[Any]:
        file = str(path).removesuffix(".tmp")
        if mode == "rb":
            with self._store.read(f"{self._name}/{file}") as stream:
                yield stream
        else:
            with self._store.write(f"{self._name}/{file}") as stream:
                yield (hashing := _Hashing(stream))
            self.written[file] = hashing.digest.hexdigest()

    def concat_path(self, path: Any, suffix: str) -> str:
        return suffix

    def exists(self, path: Any) -> bool:
        return False

    def mkdir(self, path: Any) -> None: ...
    def rename(self, path: Any, new_path: Any) -> None: ...


@contextmanager
def _plainly() -> Iterator[None]:
    """Hide the library's warning about a single process, and unwrap its errors."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.distributed is")
        try:
            yield
        except dcp.CheckpointException as failure:
            error = next(iter(failure.failures.values()))[0]
            while (
                isinstance(error, RuntimeError) and error.__context__
            ):  # torch.save's own wrapping
                error = error.__context__
            raise error from None


def save(tensors: dict[str, torch.Tensor], files: Files, alone: bool) -> None:
    """Write this rank's shards. Where ranks hold copies, such as DDP's buffers, rank 0's count."""
    writer: Any = dcp.FileSystemWriter("", sync_files=False)
    writer.fs, writer.path = files, ""
    planner = dcp.DefaultSavePlanner(flatten_state_dict=False, dedup_save_to_lowest_rank=True)
    with _plainly():
        dcp.save(tensors, storage_writer=writer, planner=planner, no_dist=alone)


def read_metadata(files: Files, digests: Digests) -> dcp.Metadata:
    with files.create_stream(METADATA, "rb") as stream:
        content = stream.read()
    try:
        metadata = _Unpickler(io.BytesIO(content)).load()
        needed = {entry.relative_path for entry in metadata.storage_data.values()}
        if not all(
            isinstance(entry, dcp.TensorStorageMetadata)
            for entry in metadata.state_dict_metadata.values()
        ):
            raise ValueError("it lists something other than tensors")
    except Exception as error:
        raise Damaged(f"{METADATA} is refused: {error}") from None
    if needed - digests.keys():
        raise Damaged(f"{METADATA} names files that the manifest does not")
    return metadata


def load(tensors: dict[str, torch.Tensor], files: Files, metadata: dcp.Metadata) -> None:
    """Fill `tensors` in place. Each rank reads what it needs, however the saved ones were cut."""
    reader: Any = dcp.FileSystemReader("")
    reader.fs, reader.read_metadata = files, lambda *_, **__: metadata
    planner = dcp.DefaultLoadPlanner(flatten_state_dict=False)
    with _plainly():
        dcp.load(tensors, storage_reader=reader, planner=planner, no_dist=True)
