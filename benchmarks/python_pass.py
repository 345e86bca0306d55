"""Times passes written in Python on a function of 10,000 ops, from the call to its return."""

from __future__ import annotations

import argparse
import statistics
import time

import meshloom as ml
from meshloom.patterns import op, rewrite, wildcard

P = ml.passes


def chain(ops: int) -> ml.Module:
    g = ml.Builder()
    x, w = (g.param(name, "f32", (64, 64)) for name in "xw")
    for _ in range(ops // 5):
        x = (x @ w).T.tanh() * w + x
    return g.finish(x)


@P.function_pass
def walk(function: ml.Function) -> ml.Function:
    """Read each op's name, operands, types and users"""
    for node in function.walk():
        _ = node.op, [x.type for x in node.operands], node.result.users
    return function


@P.function_pass
def read_all(function: ml.Function) -> ml.Function:
    """The same, and its attributes and location"""
    for node in function.walk():
        _ = node.op, [x.type for x in node.operands], node.result.users, node.attrs, node.location
    return function


@P.function_pass
def visit(function: ml.Function) -> ml.Function:
    """A mutator that looks at each op and replaces none"""
    return function.mutate(lambda g, node: node.result if node.op == "exp" else None)


@P.function_pass
def fuse(function: ml.Function) -> ml.Function:
    """A rewrite of every `a * b + c` to `fma`, one in five ops"""
    a, b, c = wildcard(), wildcard(), wildcard()
    return rewrite(function, op("mul", a, b) + c, lambda g, m: g.fma(m[a], m[b], m[c]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    module = chain(options.ops)
    print(f"{len(module.entry.nodes):,} ops, median of {options.rounds} runs")
    for step in (walk, read_all, visit, fuse):
        seconds = []
        for _ in range(options.rounds):
            start = time.perf_counter()
            step(module)
            seconds.append(time.perf_counter() - start)
        print(f"{1e3 * statistics.median(seconds):7.0f} ms  {step.summary}")


if __name__ == "__main__":
    main()
