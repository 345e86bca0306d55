"""faults.py TARGET FAULT: device 2 of 4 has a fault before an all-reduce, and then none."""

import os
import signal
import sys
import time

import numpy as np

import meshloom as ml

PROGRAM = """mesh @m = [d=4]
func @main(%x: f32[4, 8] on @m[d, _]) {
  %y = call_extern(%x, function="gate", rule="ij->ij") : f32[4, 8]
  %z = reduce_sum(%y, dims=[0])
  return %z
}"""
FAULTS = {
    "die": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "freeze": lambda: os.kill(os.getpid(), signal.SIGSTOP),
    "dawdle": lambda: time.sleep(3),
    "raise": lambda: 1 / 0,
    "exit": None,  # these two come before the call
    "skip": None,
    "none": lambda: None,
}
target, fault = sys.argv[1:]
process = ml.process_index()


def say(text):
    sys.stdout.write(f"process {process} {text}\n")
    sys.stdout.flush()


@ml.register_extern("gate")
def gate(shard):
    if shard[0, 0] < 0:
        FAULTS[fault]()
    return shard


exe = ml.compile(ml.parse(PROGRAM, "gate.loom"), target)
x = np.arange(32, dtype=np.float32).reshape(4, 8)
if fault != "none":
    np.testing.assert_array_equal(exe(x)[0], x.sum(0))
patience = os.environ["MESHLOOM_TIMEOUT"]
os.environ["MESHLOOM_TIMEOUT"] = "1" if fault in ("freeze", "dawdle", "skip") else patience
faulty = x.copy()
faulty[2, 0] = -1
if 2 in exe.local_devices and fault == "exit":
    sys.exit(0)
if 2 in exe.local_devices and fault == "skip":
    time.sleep(600)
try:
    exe(faulty)
except (ml.Error, ZeroDivisionError) as error:
    say(f"got {type(error).__name__}: {error}")
    if fault not in ("raise", "dawdle", "none"):
        sys.exit(1)

os.environ["MESHLOOM_TIMEOUT"] = patience
os.environ.pop("NCCL_DOUBLE_FAIL", None)
np.testing.assert_array_equal(exe(x)[0], x.sum(0))
say("ran again")
