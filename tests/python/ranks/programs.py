"""programs.py TARGET SUITE [NAME...]: checks programs, and prints which communicators each used."""

import sys

import collective_cases
import meshloom as ml
from test_workloads import PROGRAMS


def load(suite, names):
    if suite == "cases":
        for case in collective_cases.cases():
            if not names or case.name in names:
                check = lambda results, case=case: collective_cases.check(case, results)  # noqa: E731
                yield case.name, ml.parse(case.text), case.inputs, check
    for program in PROGRAMS if suite == "workloads" else []:
        if not names or program.name in names:
            yield program.name, program.module, program.inputs, program.check


target, suite, *names = sys.argv[1:]
for name, module, inputs, check in load(suite, names):
    exe = ml.compile(module, target)
    for _ in range(2):
        check(exe(*inputs))
    if ml.process_index() == 0:
        print(f"passed {name}: {' '.join(exe.counters()['communicators'])}", flush=True)
