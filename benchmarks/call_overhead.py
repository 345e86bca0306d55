"""Times a call of a trivial program from C, through the C API, on a placed argument."""

import statistics
import subprocess

from harness import ROOT, build_native, make_parser, print_table

BODY = "{ %y = add(%x, %x) return %y }"
PROGRAMS = {
    "One device": f"func @main(%x: f32[4]) {BODY}",
    "Two devices": f"mesh @m = [data=2] func @main(%x: f32[4] on @m[data]) {BODY}",
}


def main() -> None:
    rounds = make_parser(__doc__, rounds=15).parse_args().rounds
    flags = (f"-I{ROOT}/include", f"-L{ROOT}/build", f"-Wl,-rpath,{ROOT}/build", "-lmeshloom")
    timer = build_native("call_overhead.c", *flags)
    rows = []
    for name, program in PROGRAMS.items():
        times = subprocess.check_output([timer, str(rounds), program]).split()
        rows.append((name, statistics.median(map(float, times))))
    print_table(("Mesh", "µs a call"), rows)


if __name__ == "__main__":
    main()
