"""forever.py TARGET: loops over an all-reduce until Ctrl-C, and then calls again."""

import sys

import numpy as np

import meshloom as ml

PROGRAM = """mesh @g = [d=2]
func @main(%x: f32[4], %go: bool[]) on @g {
  %y = while(%x, %go) {
    (%a: f32[4], %b: bool[])
    return %b
  } {
    (%a: f32[4], %b: bool[])
    %c = ccl.allreduce(%a, over=@g[d], reducer="max")
    return %c
  }
  return %y
}"""
exe = ml.compile(ml.parse(PROGRAM), sys.argv[1])
x = np.ones((2, 4), np.float32)
exe(x, np.zeros(2, bool))
try:
    print("running", flush=True)
    exe(x, np.ones(2, bool))
except KeyboardInterrupt:
    np.testing.assert_array_equal(exe(x, np.zeros(2, bool))[0], x)
    print("ran again")
