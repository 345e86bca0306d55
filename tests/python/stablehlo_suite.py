"""Runs StableHLO's own test files: `interpret/` and `testdata/` of a folder that you name.

The `check.*` ops of a case are taken out of its text, and the values that they compare become its
results. A share of the cases for one device must pass, and every case for several.
"""

import argparse
import fnmatch
import multiprocessing
import os
import re
import sys
from collections import Counter
from multiprocessing.connection import wait
from pathlib import Path
from typing import NamedTuple

import numpy as np

import meshloom as ml

REQUIRED_SHARE = 0.98
SECONDS_PER_CASE = 300
# `expect_close` asks for the reference's own order of summation and its own `exp`. A float that
# misses it passes, and is counted apart, within this share of the largest expected magnitude.
TOLERANCE = {"bfloat16": 2**-6, "float16": 2**-9, "float32": 2**-19, "float64": 2**-48}

OUT_OF_SCOPE = re.compile(r"complex<|!quant\.|(?<![\w.%])(?:\d+x)*(?:f[468]E\w+|tf32|[su]?i[24])\b")
VALUE, TYPE = r"%[\w#.$-]+", r"tensor<(?:[^<>]|<(?:[^<>]|<[^<>]*>)*>)*>"
CHECK_OP = re.compile(
    rf"check\.expect_(?P<kind>\w+?)(?:_const)?\s+(?P<got>{VALUE})\s*,\s*"
    rf"(?P<want>{VALUE}|dense<[^>]*>)\s*(?:,\s*\w+\s*=\s*(?P<limit>[\w.+-]+)\s*)?"
    rf":\s*(?P<type>{TYPE})(?:\s*,\s*{TYPE})?(?:\s*\{{\s*\w+\s*=\s*(?P<attr>[\w.+-]+)[^}}]*\}})?"
)
CHECK_CALL = re.compile(
    rf"stablehlo\.custom_call @check\.expect_(?P<kind>\w+)\((?P<got>{VALUE}), (?P<want>{VALUE})\)"
    rf"\s*(?:\{{[^}}]*?(?:(?:tolerance|max_ulp_difference) = (?P<limit>[\w.+-]+)[^}}]*)?\}})?"
    rf"\s*:\s*\((?P<type>{TYPE}), {TYPE}\)\s*->\s*\(\)"
)
DEFAULT_LIMITS = {
    CHECK_OP: {"eq": 0, "almost_eq": 1e-4, "close": 1},
    CHECK_CALL: {"eq": 0, "almost_eq": 1e-3, "close": 3},
}


class Case(NamedTuple):
    name: str
    text: str

    @property
    def is_parallel(self):
        return "interpreter.run_parallel" in self.text


class Outcome(NamedTuple):
    verdict: str  # "passed", "passed by tolerance", "skipped" or "failed"
    detail: str = ""


def cases_in(folder):
    for path in sorted([*folder.glob("interpret/*.mlir"), *folder.glob("testdata/*.mlir")]):
        parts = re.split(r"^// -----.*$", path.read_text(encoding="utf-8"), flags=re.MULTILINE)
        for index, text in enumerate(parts):
            if "func.func" in text:
                suffix = f":{index}" * (len(parts) > 1)
                yield Case(f"{path.parent.name}/{path.stem}{suffix}", without_comments(text))


def without_comments(text):
    return re.sub(r'("(?:[^"\\\n]|\\.)*")|//.*', lambda match: match[1] or "", text)


def one_of_each_op(cases):
    """The first case in scope of each op, going by the files' names, and all parallel ones."""
    chosen = {}
    for case in cases:
        if case.is_parallel:
            chosen[case.name] = case
        elif not OUT_OF_SCOPE.search(case.text):
            chosen.setdefault(re.split(r":|_(?:b?float|u?int|bool)", case.name)[0], case)
    return list(chosen.values())


def with_checks_as_results(text):
    """The program, and a (kind, limit) for each pair of its results."""
    head = re.search(r"func\.func (?:\w+ )?@main\b.*\{", text)
    head = head or re.search(r"func\.func .*\{", text)
    end = re.compile(r"^\s*(?:func\.)?return\b.*$", re.MULTILINE).search(text, head.end())
    checks, values, types = [], [], []

    def take(match):
        limit = match["limit"] or match.groupdict().get("attr")
        checks.append((match["kind"], float(limit or DEFAULT_LIMITS[match.re][match["kind"]])))
        given = match["want"].startswith("%")
        want = match["want"] if given else f"%expected_{len(checks)}"
        values.extend([match["got"], want])
        types.extend([match["type"]] * 2)
        return "" if given else f"{want} = stablehlo.constant {match['want']} : {match['type']}"

    body = CHECK_OP.sub(take, CHECK_CALL.sub(take, text[head.end() : end.start()]))
    if not checks:
        return text, checks
    signature = f"func.func @main() -> ({', '.join(types)}) {{"
    ending = f"\nreturn {', '.join(values)} : {', '.join(types)}"
    return text[: head.start()] + signature + body + ending + text[end.end() :], checks


def ordinals(array):
    """Floats as integers that are one apart where the floats are neighbours."""
    bits = array.view(f"u{array.itemsize}").astype(object)
    sign = 1 << (8 * array.itemsize - 1)
    return np.where(bits >= sign, sign - bits, bits)


def judge(kind, limit, got, want):
    got, want = got.ravel(), want.ravel()
    if kind == "eq" or got.dtype.name not in TOLERANCE:
        return "passed" if np.all(got == want) else "failed"
    a, b = got.astype(np.float64), want.astype(np.float64)
    finite = np.isfinite(a) & np.isfinite(b)
    if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
        return "failed"
    error = np.abs(a[finite] - b[finite])
    distance = error if kind == "almost_eq" else abs(ordinals(got) - ordinals(want))[finite]
    if np.all(distance <= limit):
        return "passed"
    near = kind == "close" and error.max() <= TOLERANCE[got.dtype.name] * np.abs(b[finite]).max()
    return "passed by tolerance" if near else "failed"


def run_case(case, target):
    foreign = {match[0].split("x")[-1].rstrip("<.") for match in OUT_OF_SCOPE.finditer(case.text)}
    foreign = {"complex" if name == "" else name for name in foreign}
    text, checks = with_checks_as_results(case.text)
    try:
        results = [np.asarray(out) for out in ml.compile(ml.parse(text), target)()]
    except (ml.Error, ml.InternalError) as error:
        refused = isinstance(error, ml.Error) and any(name in str(error) for name in foreign)
        return Outcome("skipped" if refused else "failed", str(error).partition("\n")[0])
    if foreign:
        return Outcome("failed", f"it was not refused, although it uses {foreign}")
    verdicts = {"passed"}
    for (kind, limit), got, want in zip(checks, results[::2], results[1::2], strict=bool(checks)):
        verdicts.add(judge(kind, limit, got, want))
        if "failed" in verdicts:
            return Outcome("failed", f"expect_{kind}: got {got.ravel()}, not {want.ravel()}")
    return Outcome(max(verdicts, key=len))


def run_all(cases, target, jobs):
    """Yields each case with its outcome. Each has a process, so that a crash is one failure."""
    context = multiprocessing.get_context("fork")
    waiting, running = list(reversed(cases)), {}
    while waiting or running:
        while waiting and len(running) < jobs:
            case, (reader, writer) = waiting.pop(), context.Pipe(duplex=False)
            process = context.Process(target=lambda c=case, w=writer: w.send(run_case(c, target)))
            process.start()
            writer.close()
            running[reader] = case, process
        for reader in wait(list(running), SECONDS_PER_CASE) or list(running):
            case, process = running.pop(reader)
            try:
                outcome = reader.recv() if reader.poll() else Outcome("failed", "it did not end")
            except EOFError:
                outcome = Outcome("failed", "it crashed")
            process.kill()
            process.join()
            yield case, outcome


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("patterns", nargs="*", help="run only cases whose names hold one of these")
    parser.add_argument("--target", action="append", help="default: interp, cpu and cuda-sim")
    parser.add_argument("--all", action="store_true", help="on cuda-sim too, not one of each op")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_intermixed_args(arguments)
    cases = [
        case
        for case in cases_in(options.folder)
        if any(fnmatch.fnmatch(case.name, f"*{pattern}*") for pattern in options.patterns or [""])
    ]
    status = 0
    for target in options.target or ["interp", "cpu", "cuda-sim"]:
        chosen = one_of_each_op(cases) if target == "cuda-sim" and not options.all else cases
        counts = Counter()
        for case, outcome in run_all(chosen, target, options.jobs):
            counts[outcome.verdict] += 1
            missed = case.is_parallel and not outcome.verdict.startswith("passed")
            status |= missed
            if outcome.verdict == "failed" or missed:
                print(
                    f"{target}: {case.name}: {' '.join(outcome.detail.split())[:240]}", flush=True
                )
        in_scope = counts.total() - counts["skipped"]
        share = (in_scope - counts["failed"]) / max(in_scope, 1)
        summary = ", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items()))
        print(f"{target}: {share:.1%} of {in_scope} cases in scope ({summary})", flush=True)
        status |= share < REQUIRED_SHARE
    return status


if __name__ == "__main__":
    sys.exit(main())
