"""The processes that a launcher such as mpirun has started together."""

from . import _ffi


def process_index() -> int:
    """This process's rank, or 0 without a launcher."""
    return int(_ffi.call("runtime.processes")[0])


def process_count() -> int:
    """How many processes were started, or 1 without a launcher."""
    return int(_ffi.call("runtime.processes")[1])
