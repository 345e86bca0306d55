"""Times calls from Python through the registry: packing, the call, unpacking and releasing."""

import statistics
import timeit

import meshloom as ml
from meshloom import _ffi

CALLS = 20_000
ROUNDS = 15


def main() -> None:
    module = ml.parse("func @main(%x: f32[2]) { return %x }")
    cases = {
        "two objects in, an integer out": ("ir.structural_equal", module, module),
        "a string and two integers in, an integer out": ("dim.combine", "add", 1, 2),
        "a string in, an object out": ("passes.get", "Canonicalize"),
        "an integer in, a string out": ("dim.print", 7),
    }
    for label, case in cases.items():
        timer = timeit.Timer("call(*case)", globals={"call": _ffi.call, "case": case})
        seconds = statistics.median(timer.repeat(ROUNDS, CALLS)) / CALLS
        print(f"{1e6 * seconds:5.1f} µs  {case[0]:<20} {label}")


if __name__ == "__main__":
    main()
