"""In a rank: read the caller's function, call it, and leave its result."""

import mmap
import os

import torch

from distlab.core import stand_in
from distlab.probes import failures
from distlab.ranks import debugger, displays, shipping, wire


def read(payload: int) -> shipping.Parcel:
    with mmap.mmap(payload, 0, prot=mmap.PROT_READ) as packed:
        return shipping.unpack_call(packed[:])


def call(parcel: shipping.Parcel) -> object:
    try:
        result = parcel.function(*parcel.arguments)
    except SystemExit as leaving:
        if leaving.code:
            raise
        result = None
    finally:
        debugger.stop_stepping()
    displays.show_open_figures()
    return result


def returned(result: object, parcel: shipping.Parcel, result_file: int) -> wire.Returned:
    with os.fdopen(result_file, "wb", closefd=False) as file:
        file.truncate(file.seek(0))
        shipping.pack_result(result, parcel, file)
    return wire.Returned(stand_in.is_used(), bool(used_gpus()))


def used_gpus() -> list[int]:
    # To wait for any other would take memory on it.
    count = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
    return [index for index in range(count) if torch.cuda.max_memory_reserved(index)]


def wait_for_gpus() -> object:
    """Return a new report, once the GPUs have done their work."""
    try:
        for index in used_gpus():
            torch.cuda.synchronize(index)
    except RuntimeError as error:
        return failures.describe(error)
    return wire.Returned(stand_in.is_used())
