"""busy_neighbour.py FILE: device 2 raises, while 3 waits for process 0 to hear and make FILE."""

import sys
import threading
import time
from pathlib import Path

import pytest

import meshloom as ml

heard = Path(sys.argv[1])
both_called = threading.Barrier(2)


@ml.register_extern("gate")
def gate(shard):
    if shard[0] >= 2:
        both_called.wait()
    if shard[0] == 2:
        raise ZeroDivisionError
    deadline = time.monotonic() + 30
    while shard[0] == 3 and not heard.exists() and time.monotonic() < deadline:
        time.sleep(0.01)
    in_time.append(heard.exists())
    return shard


in_time = []
exe = ml.compile(
    ml.parse("""mesh @m = [d=4]
    func @main(%x: i32[4] on @m[d]) {
      %y = call_extern(%x, function="gate", rule="i->i") : i32[4]
      %z = reduce_sum(%y, dims=[0])
      return %z
    }""")
)
with pytest.raises([ml.Error, ZeroDivisionError][ml.process_index()]):
    exe([0, 1, 2, 3])
heard.touch()
assert ml.process_index() == 0 or in_time == [True]
