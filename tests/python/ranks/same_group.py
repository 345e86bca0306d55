"""Ranks 0 and 1 meet in one group, which each finds in a different list of groups."""

import numpy as np

import meshloom as ml
from device_code import ALL, X, branches, device_code

body = branches(
    "%rank",
    f"%w = ccl.allreduce(%v, {ALL}, groups=i64[1, 2](0, 1))",
    "%w = ccl.allreduce(%v, over=@m[y])",
)
(result,) = ml.compile(device_code(body), "cuda-sim")(X.ravel(), 0, np.zeros(4, np.int32))
np.testing.assert_array_equal(result, X.reshape(2, 2, 4).sum(1).repeat(2, 0).ravel())
