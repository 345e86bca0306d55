"""shards.py FILE: under 2 processes, each holds and reads only its own part of a tensor."""

import sys

import numpy as np
import pytest

import meshloom as ml


class Watched:
    def __init__(self, array):
        self.array, self.rows = array, []

    def get_shape(self):
        return self.array.get_shape()

    def __getitem__(self, slices):
        self.rows += range(slices[0].start, slices[0].stop)
        return self.array[slices]


process = ml.process_index()
assert ml.process_count() == 2
whole = np.arange(21, dtype=np.float32).reshape(7, 3)
exe = ml.compile(
    ml.parse("mesh @m = [d=4]\nfunc @main(%x: f32[7, 3] on @m[d, _]) {\n%y = neg(%x)\nreturn %y }")
)
assert exe.local_devices == [[0, 1], [2, 3]][process]
x = Watched(ml.open_safetensors(sys.argv[1])["x"])
(y,) = exe(*exe.place(x))
assert x.rows == [[0, 1, 2, 3], [4, 5, 6]][process]
assert [shard.device for shard in y.local_shards()] == exe.local_devices
for shard in y.local_shards():
    np.testing.assert_array_equal(shard.data, -whole[shard.slices])
np.testing.assert_array_equal(y, -whole)

ring = ml.compile(
    ml.parse("""mesh @g = [d=4]
    func @main(%x: i32[]) on @g {
      %y = ccl.permute(%x, over=@g[d], sources=[0, 1, 2, 3], targets=[1, 2, 3, 0])
      return %y
    }""")
)
results = ring(*([10 * d] if d in ring.local_devices else None for d in range(4)))
assert results == [((30,), (0,), None, None), (None, None, (10,), (20,))][process]

with pytest.raises(ml.Error, match="all must make the same calls"):
    exe(whole) if process == 0 else np.asarray(y)
np.testing.assert_array_equal(exe(whole)[0], -whole)
