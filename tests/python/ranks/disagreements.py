"""Under 2 processes: what one refuses or does otherwise fails in both, and both stay in step."""

import numpy as np
import pytest

import meshloom as ml

process = ml.process_index()
x = np.arange(16, dtype=np.float32).reshape(4, 4)


def compiled(sharding, body):
    g = ml.Builder()
    mesh = g.mesh(d=2)
    return ml.compile(g.finish(body(g.param("x", "f32", (4, 4), mesh[sharding]))))


by_rows, by_columns = (compiled(each, lambda x: x.sum()) for each in [("d", None), (None, "d")])
for arguments, message in [
    ([x[:3]], r"got f32\[3, 4\]"),
    ([], "missing x"),
    (["a"], "parameter x"),
]:
    with pytest.raises(ml.Error, match=["MPI rank 1 failed: .*", ""][process] + message):
        by_rows(*[[x], arguments][process])
    assert np.asarray(by_rows(2 * x)[0]) == 2 * x.sum()

with pytest.raises(ml.Error, match="missing x"):
    by_rows()
with pytest.raises(ml.Error, match="all must make the same calls"):
    [by_rows, by_columns][process](x)

negated = [compiled(each, lambda x: -x)(x)[0] for each in [("d", None), (None, "d")]]
with pytest.raises(ml.Error, match="gather the same tensors"):
    np.asarray(negated[process])
np.testing.assert_array_equal(negated[1], -x)
