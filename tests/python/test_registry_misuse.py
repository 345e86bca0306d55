"""No call of any registered function crashes, whatever it is given.

This file also runs as a script, so that a crash fails one test and names its call.
"""

import random
import re
import sys

import numpy as np

import meshloom as ml
from meshloom import _dlpack, _ffi

PROGRAM = """
mesh @m = [model=2]
kernel @twice(a: f32[4]) -> (out: f32[4]) { block out[%i < 4] = a[%i] * 2.0 }
func @main(%x: f32[4] on @m[model]) {
  %y = call_tir(%x, kernel=@twice)
  %z = add(%x, %y)
  return %z
}
"""
PLAIN = [None, 0, 1, -1, 4, 2**40, 0.5, "", "x", "f32", "add", "sum", "interp", "Canonicalize"]
LISTS = [[], [0], [-1], [4], [0, 0], [None], ["x"], [[]], [["x", 1]], [["x", None]], [[None, None]]]
CALLS = 150  # of each function


def seed_objects():
    module = ml.parse(PROGRAM)
    objects = [module, _dlpack.to_tensor(np.ones(4, np.float32)), _ffi.callback(lambda *_: None)]
    ml.passes.function_pass(lambda function: objects.append(function) or function)(module)
    ml.passes.kernel_pass(lambda kernel: objects.append(kernel) or kernel)(module)
    return [*objects, ml.compile(module, "interp")._object, ml.passes.Canonicalize()]


class Sweep:
    """Calls with random arguments, but never again with one whose type was refused, so as to get
    past those checks. The objects that come back are used in later calls."""

    def __init__(self):
        self.random = random.Random(0)
        self.objects = {}
        self.succeeded = set()
        self.keep(seed_objects())

    def keep(self, result):
        if isinstance(result, _ffi.Object):
            kept = self.objects.setdefault(_ffi.library.meshloom_type_name(result._handle), [])
            kept[3:] = [result]
        elif isinstance(result, list):
            for item in result:
                self.keep(item)

    def run(self, name):
        print(name, flush=True)
        objects = [item for kept in self.objects.values() for item in kept]
        everything = PLAIN + LISTS + objects + [[item] for item in objects]
        pools = [list(everything) for _ in range(arity(name))]
        calls = CALLS if pools else 1
        while calls and all(pools):
            picks = [self.random.randrange(len(pool)) for pool in pools]
            try:
                self.keep(_ffi.call(name, *map(list.__getitem__, pools, picks)))
                self.succeeded.add(name)
            except ml.Error as error:
                if refused := re.match(rf"{re.escape(name)}: argument (\d+)", str(error)):
                    position = int(refused[1]) - 1
                    del pools[position][picks[position]]
                    continue
            calls -= 1


def arity(name):
    try:
        _ffi.call(name, *[None] * 99)
    except ml.Error as error:
        return int(re.match(rf"{re.escape(name)}: expected (\d+) argument", str(error))[1])
    sys.exit(f"{name} took 99 arguments")


def test_every_function_survives_any_arguments(python, built_in_functions):
    done = python("-X", "faulthandler", __file__)
    assert done.returncode == 0, done.stdout.split()[-1] + "\n" + done.stderr
    # The sweep reaches the bodies of the functions, and not only the checks before them.
    assert int(done.stdout.split()[-1]) > len(built_in_functions) / 2


if __name__ == "__main__":
    sweep = Sweep()
    for function_name in 2 * _ffi.call("core.list_functions"):
        sweep.run(function_name)
    print(len(sweep.succeeded))
