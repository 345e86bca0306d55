"""Indices past 2^31 and 2^32, in tensors that are never stored or are mostly untouched pages."""

import numpy as np
import pytest

import meshloom as ml

FAR = 2**32 + 5


def run(target, function, *arrays):
    executable = ml.compile(ml.parse("meshloom 1\n" + function), target)
    return [np.asarray(out) for out in executable(*arrays)]


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
@pytest.mark.parametrize(("start", "stride"), [(2**31 - 9, 1), (FAR, 1), (3, 2**29 + 1)])
def test_a_window_of_a_huge_iota(target, start, stride):
    function = f"""func @f() {{
        %all = iota(dtype=f32, shape=[{2**40}], dim=0)
        %some = slice(%all, start=[{start}], shape=[37], stride=[{stride}])
        return %some
      }}"""
    (got,) = run(target, function)
    np.testing.assert_array_equal(got, (start + stride * np.arange(37)).astype("f4"))


def test_reads_far_into_a_tensor():
    rows, width = 17, 2**28
    try:
        table = np.zeros((rows, width), bool)
    except MemoryError:
        pytest.skip("the system does not reserve 4 GiB that is never touched")
    table[:, -20:] = corner = np.random.default_rng(0).random((rows, 20)) < 0.5
    function = f"""func @f(%table: bool[{rows}, {width}], %row: i32[], %column: i32[],
                           %ids: i32[3]) {{
        %corner = slice(%table, start=[0, {width - 20}], shape=[{rows}, 20])
        %turned = transpose(%corner, perm=[1, 0])
        %window = dynamic_slice(%table, %row, %column, shape=[1, 20])
        %taken = gather(%table, %ids, shape=[3, {width}], offset_dims=[1], collapsed_dims=[0],
                        start_dims=[0], index_dim=1)
        %ends = slice(%taken, start=[0, {width - 20}], shape=[3, 20])
        return %turned, %window, %ends
      }}"""
    ids = np.int32([16, 8, 1])
    turned, window, ends = run("cpu", function, table, np.int32(16), np.int32(width), ids)
    np.testing.assert_array_equal(turned, corner.T)
    np.testing.assert_array_equal(window, corner[16:])
    np.testing.assert_array_equal(ends, corner[ids])
