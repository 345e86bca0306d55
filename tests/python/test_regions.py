"""The ops that hold a region on scalars, against NumPy."""

import random

import ml_dtypes
import numpy as np
import pytest

import meshloom as ml

TARGETS = ["interp", "cpu", "cuda-sim"]


def check(module, inputs, expected, targets=TARGETS):
    for target in targets:
        outputs = ml.compile(module, target)(*inputs)
        for got, wanted in zip(outputs, expected, strict=True):
            np.testing.assert_array_equal(np.asarray(got), wanted, err_msg=target)


def params(b, arrays):
    return [b.param(f"x{i}", x.dtype, x.shape) for i, x in enumerate(arrays)]


def integers(*shape, high=10, dtype=np.int32):
    return np.random.default_rng(shape).integers(-high, high, shape).astype(dtype)


def with_nans(*shape):
    x = integers(*shape, high=4, dtype=np.float32)
    x[np.random.default_rng(0).random(shape) < 0.05] = np.nan
    return x


def ops_of(module):
    return {node.op for node in module.entry.nodes}


# Reduce and map


def test_reduce_folds_in_index_order():
    x, y = integers(3, 4, 5), integers(3, 4, 5, dtype=np.float32)
    b = ml.Builder()
    folded = b.reduce(*params(b, [x, y]), 1, 0.5, lambda a, last, x, y: (a * 3 - x, y), dims=[2, 0])
    expected = np.ones(4, np.int32)
    for row in x.transpose(0, 2, 1).reshape(15, 4):
        expected = expected * 3 - row
    check(b.finish(*folded), [x, y], [expected, y[-1, :, -1]])


def test_a_region_may_hold_captures_calls_tables_and_branches():
    module = ml.parse("""
      func @twice(%x: i32[]) {
        %y = add(%x, %x)
        return %y
      }
      func @main(%x: i32[2, 6], %zero: i32[], %weights: i32[4]) {
        %y = reduce(%x, %zero, %weights, dims=[1]) {
          (%total: i32[], %e: i32[], %w: i32[4])
          %table = constant(value=i32[4](5, 6, 7, 8))
          %both = mul(%w, %table)
          %weight = take(%both, %e)
          %next = case(%e, %weight) {
            (%i: i32[], %v: i32[])
            return %v
          } {
            (%i: i32[], %v: i32[])
            %r = call(%v, callee=@twice)
            return %r
          }
          %sum = add(%total, %next)
          return %sum
        }
        return %y
      }""")
    x, weights = integers(2, 6, high=4), integers(4)
    expected = ((weights * [5, 6, 7, 8])[x.clip(0, 3)] * np.where(x == 0, 1, 2)).sum(1)
    check(module, [x, np.int32(0), weights], [expected])
    check(ml.passes.LegalizeOps()(module), [x, np.int32(0), weights], [expected], ["cpu"])


def test_map_fuses():
    x, y = integers(5, 7), integers(5, 7, dtype=np.float32)
    b = ml.Builder()
    module = b.finish(-b.map(*params(b, [x, y]), lambda x, y: (x > 0).select(y * y, y)))
    check(module, [x, y], [-np.where(x > 0, y * y, y)])
    assert ml.compile(module, "cpu").report()["kernels"] == 1


def test_argmax_takes_the_first_extreme_or_nan():
    x = with_nans(9, 21)
    b = ml.Builder()
    (v,) = params(b, [x])
    check(b.finish(v.argmax(), v.argmin(0)), [x], [x.argmax(1), x.argmin(0)])


def extreme_program(direction, tie):
    f, i, p = "tensor<f32>", "tensor<i32>", "tensor<i1>"
    return f"""
      func.func @main(%x: tensor<4x9x5xf32>, %ids: tensor<4x9x5xi32>, %v: {f}, %i: {i})
          -> (tensor<9xf32>, tensor<9xi32>) {{
        %r:2 = stablehlo.reduce(%x init: %v), (%ids init: %i) across dimensions = [0, 2]
          : (tensor<4x9x5xf32>, tensor<4x9x5xi32>, {f}, {i}) -> (tensor<9xf32>, tensor<9xi32>)
        reducer(%a: {f}, %b: {f}) (%m: {i}, %n: {i}) {{
          %nan = stablehlo.compare NE, %a, %a : ({f}, {f}) -> {p}
          %better = stablehlo.compare {direction}, %a, %b : ({f}, {f}) -> {p}
          %wins = stablehlo.or %nan, %better : {p}
          %equal = stablehlo.compare EQ, %b, %a : ({f}, {f}) -> {p}
          %earlier = stablehlo.compare {tie}, %m, %n : ({i}, {i}) -> {p}
          %ties = stablehlo.and %equal, %earlier : {p}
          %keeps = stablehlo.or %wins, %ties : {p}
          %value = stablehlo.select %wins, %a, %b : {p}, {f}
          %index = stablehlo.select %keeps, %m, %n : {p}, {i}
          stablehlo.return %value, %index : {f}, {i}
        }}
        return %r#0, %r#1 : tensor<9xf32>, tensor<9xi32>
      }}"""


@pytest.mark.parametrize(("direction", "tie"), [("GT", "LT"), ("LT", "LT"), ("GT", "GT")])
def test_only_an_argmax_body_becomes_plain_reductions(direction, tie):
    module = ml.parse(extreme_program(direction, tie))
    assert ("reduce" in ops_of(module)) == (tie == "GT")
    holds = {"GT": np.greater, "LT": np.less}
    x, ids = with_nans(4, 9, 5), integers(4, 9, 5, high=50)
    for init in (0, 3, -4, np.nan):
        value, index = np.full(9, init, np.float32), np.full(9, -20, np.int32)
        for j, k in np.ndindex(4, 5):
            wins = np.isnan(value) | holds[direction](value, x[j, :, k])
            keeps = wins | (value == x[j, :, k]) & holds[tie](index, ids[j, :, k])
            value, index = np.where(wins, value, x[j, :, k]), np.where(keeps, index, ids[j, :, k])
        check(module, [x, ids, np.float32(init), np.int32(-20)], [value, index], ["cpu"])


def test_independent_and_promoted_components_become_plain_reductions():
    module = ml.parse("""
      func.func @main(%x: tensor<50xi8>, %v: tensor<i8>) -> (tensor<i32>, tensor<i8>) {
        %r:2 = stablehlo.reduce(%x init: %v), (%x init: %v) across dimensions = [0]
          : (tensor<50xi8>, tensor<50xi8>, tensor<i8>, tensor<i8>) -> (tensor<i32>, tensor<i8>)
        reducer(%a: tensor<i32>, %b: tensor<i32>) (%c: tensor<i8>, %d: tensor<i8>) {
          %sum = stablehlo.add %b, %a : tensor<i32>
          %least = stablehlo.minimum %c, %d : tensor<i8>
          stablehlo.return %sum, %least : tensor<i32>, tensor<i8>
        }
        return %r#0, %r#1 : tensor<i32>, tensor<i8>
      }""")
    assert "reduce" not in ops_of(module)
    x = np.arange(60, 110, dtype=np.int8)
    check(module, [x, np.int8(7)], [x.sum() + 7, 7])


# Sort and top_k


@pytest.mark.parametrize(
    ("shape", "dim"), [((1,), 0), ((3, 37, 2), 1), ((2, 1000), 1), ((1300, 2), 0), ((0, 3), 1)]
)
def test_sort_is_stable(shape, dim):
    x = with_nans(*shape)
    b = ml.Builder()
    (v,) = params(b, [x])
    check(
        b.finish(v.sort(dim=dim), v.argsort(dim)), [x], [np.sort(x, dim), x.argsort(dim, "stable")]
    )


def test_a_comparator_sees_every_operand():
    x, y = integers(20_000), integers(20_000, high=1000, dtype=np.int16)
    b = ml.Builder()
    both = b.sort(*params(b, [x, y]), lambda a, b, c, d: (a > b) | (a == b) & (c < d))
    order = np.lexsort([y, -x])
    check(b.finish(*both), [x, y], [x[order], y[order]], ["cpu"])


@pytest.mark.parametrize("target", TARGETS)
def test_an_inconsistent_comparator_stays_in_bounds(target):
    x = integers(1100, high=1000)
    b = ml.Builder()
    module = b.finish(b.sort(*params(b, [x]), lambda a, b: ((a * 7 + b * 3) & 4) == 0))
    assert set(np.asarray(ml.compile(module, target)(x)[0])) <= set(x)


def top_k(x, k):
    order = np.argsort(-x.astype(np.float64), kind="stable")[..., :k]
    return np.take_along_axis(x, order, -1), order


@pytest.mark.parametrize(
    ("shape", "k", "dtype"),
    [
        ((2, 3, 9), 9, np.uint8),
        ((2, 2100), 3, np.float32),
        ((90,), 20, bool),
        ((2, 4), 0, np.int64),
    ],
)
def test_top_k_breaks_ties_by_position(shape, k, dtype):
    x = integers(*shape, high=300).astype(dtype)
    b = ml.Builder()
    check(b.finish(*b.top_k(*params(b, [x]), k)), [x], top_k(x, k))


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float32, np.float64])
def test_top_k_follows_the_total_order(dtype):
    x = np.array([1, np.nan, -np.nan, -0.0, 0, -np.inf, np.inf, -2], dtype)
    b = ml.Builder()
    check(b.finish(b.top_k(*params(b, [x]), 8)[1]), [x], [[1, 6, 0, 4, 3, 7, 5, 2]])


# Scatter


def random_scatter(rng):
    """The shapes of a table, its indices and its updates, and the attributes."""
    table = [rng.choice([1, 2, 3, 5]) for _ in range(rng.randrange(4))]
    if table and rng.random() < 0.3:
        table[-1] = 70
    roles = [rng.choice(["window", "window", "inserted", "batch"]) for _ in table]
    windows, inserted, batch = (
        [d for d, role in enumerate(roles) if role == wanted]
        for wanted in ("window", "inserted", "batch")
    )
    starts = [d for d in windows + inserted if rng.random() < 0.6]
    rng.shuffle(starts)
    points = [(table[d], d) for d in batch] + [(rng.choice([0, 2, 3, 4]), None)] * rng.randrange(3)
    rng.shuffle(points)
    updates = [size for size, _ in points]
    window_dims = sorted(rng.sample(range(len(points) + len(windows)), len(windows)))
    for at, d in zip(window_dims, windows, strict=True):
        updates.insert(at, rng.choice([table[d], rng.randint(1, table[d])]))
    index_dim = rng.randint(0, len(points))
    if index_dim < len(points) or len(starts) != 1:
        points.insert(index_dim, (len(starts), None))
    attrs = {
        "window_dims": window_dims,
        "inserted_dims": inserted,
        "start_dims": starts,
        "index_dim": index_dim,
        "operand_batch_dims": batch,
        "index_batch_dims": [[d for _, d in points].index(d) for d in batch],
    }
    return table, [size for size, _ in points], updates, attrs


def scattered(table, ids, updates, combine, attrs):
    table, index_dim = table.copy(), attrs["index_dim"]
    dropped = attrs["inserted_dims"] + attrs["operand_batch_dims"]
    windows = [d for d in range(table.ndim) if d not in dropped]
    vectors = np.moveaxis(ids, index_dim, -1) if index_dim < ids.ndim else ids[..., None]
    for at in np.ndindex(updates.shape):
        point = tuple(i for d, i in enumerate(at) if d not in attrs["window_dims"])
        target = [0] * table.ndim
        for d, start in zip(attrs["start_dims"], vectors[point], strict=True):
            target[d] = int(start)
        for d, e in zip(attrs["operand_batch_dims"], attrs["index_batch_dims"], strict=True):
            target[d] = point[e - (e > index_dim)]
        for d, e in zip(windows, attrs["window_dims"], strict=True):
            target[d] += at[e]
        if all(0 <= i < size for i, size in zip(target, table.shape, strict=True)):
            table[tuple(target)] = combine(table[tuple(target)], updates[at])
    return table


@pytest.mark.parametrize("seed", range(4))
def test_random_scatters(seed):
    rng, b = random.Random(seed), ml.Builder()
    mesh = b.mesh(x=2)
    inputs, results, expected = [], [], []
    for _ in range(6):
        table, ids, updates, attrs = random_scatter(rng)
        index_type = rng.choice([np.int8, np.int32, np.uint32, np.uint64])
        arrays = [integers(*table), integers(*ids, high=3) + 1, integers(*updates, high=99)]
        arrays = [np.asarray(x) for x in arrays]
        arrays[1] = arrays[1].astype(index_type)
        x, i, u = (b.param(f"x{len(inputs) + n}", a.dtype, a.shape) for n, a in enumerate(arrays))
        if table:
            split = rng.randrange(len(table))
            x = x.annotate_sharding(mesh[tuple("x" if d == split else None for d in range(x.ndim))])
        kept, replaced = b.scatter(x, x, i, u, u, lambda a, b, c, d: (c - a, d), **attrs)
        inputs += arrays
        results += [kept, replaced]
        expected += [scattered(*arrays, f, attrs) for f in (lambda a, c: c - a, lambda b, d: d)]
    check(b.finish(*results), inputs, expected)


def test_scatter_add_works_in_place():
    table, rows = integers(1000, 100, dtype=np.float32), integers(3, 4, 100, dtype=np.float32)
    ids = np.array([[1, 1, 999, 1000], [-1, 2**63 - 1, -(2**63), 0], [5, 1, 5, 7]])
    b = ml.Builder()
    x, i, u = params(b, [table, ids, rows])
    module = b.finish((x + 1).scatter_add(i, u))
    expected, inside = table + 1, (ids >= 0) & (ids < 1000)
    np.add.at(expected, ids[inside], rows[inside])
    check(module, [table, ids, rows], [expected], ["cpu", "cuda-sim"])
    assert ml.compile(module, "cpu").report()["peak_bytes_per_device"] < 2.5 * table.nbytes


# All of them


def all_ops(b, x, ids):
    return b.finish(
        x.sort(descending=True),
        *x.top_k(x.shape[1] // 2),
        x.argmax(),
        b.reduce(x, 0, lambda a, b: a ^ b, dims=[1]),
        x.scatter_add(ids, x.take(ids, 1), 1),
    )


def all_results(x, ids):
    added = x.copy()
    np.add.at(added, (slice(None), ids), x[:, ids])
    return [
        -np.sort(-x),
        *top_k(x, x.shape[1] // 2),
        x.argmax(1),
        np.bitwise_xor.reduce(x, 1),
        added,
    ]


@pytest.mark.parametrize("layout", [("a", None), (None, "a"), ("b", "a")])
def test_uneven_shards_at_every_stage(layout):
    x, ids = integers(5, 11), np.array([3, 0, 3, 10], np.int32)
    b = ml.Builder()
    mesh = b.mesh(a=3, b=2)
    module = all_ops(b, b.param("x", "i32", x.shape, mesh[layout]), b.param("ids", "i32", (4,)))
    check(module, [x, ids], all_results(x, ids))
    if layout[1] is None:
        assert ml.compile(module, "cuda", arch="sm_90").sources()
        assert ml.compile(module, "cpu").report()["collectives"] == []
    for step in ml.passes.default_pipeline():
        module = step(module)
        assert ml.structural_equal(ml.parse(str(module)), module)
        check(module, [x, ids], all_results(x, ids), ["interp"])


@pytest.mark.parametrize("target", TARGETS)
def test_symbolic_sizes(target):
    b = ml.Builder()
    x = b.param("x", "i32", (b.symbol("rows", min=0), b.symbol("n")))
    exe = ml.compile(all_ops(b, x, b.param("ids", "i32", (b.symbol("m", min=0),))), target)
    for rows, n, m in [(3, 1, 2), (0, 4, 1), (2, 7, 0), (1, 30_000 if target == "cpu" else 600, 9)]:
        x, ids = integers(rows, n, high=500), integers(m) % n
        for got, wanted in zip(exe(x, ids), all_results(x, ids), strict=True):
            np.testing.assert_array_equal(np.asarray(got), wanted)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda b, x: b.sort(x, lambda a, b: a - b), r"sort: the region must return \(bool\[\]\)"),
        (lambda b, x: b.sort(x, x.T), "sort: shapes differ"),
        (lambda b, x: b.sort(x.sum()), "a scalar has no dimension"),
        (lambda b, x: b.sort(), "expected at least 1 operands"),
        (lambda b, x: x.top_k(5), "top_k: k"),
        (lambda b, x: x.top_k(-1), "top_k"),
        (lambda b, x: b.reduce(x, lambda a: a, dims=[0]), "expected at least 2 operands"),
        (lambda b, x: b.reduce(x, 0.5, lambda a, b: a, dims=[0]), "a scalar of the type of each"),
        (lambda b, x: x.scatter_add(x[0], x), "dimension 0 of the updates .* must be 4"),
        (
            lambda b, x: b.map(x, lambda a: a.while_(lambda a: a < 9, lambda a: a + 1)),
            "while is not supported in a region on scalars",
        ),
    ],
)
def test_bad_input_is_refused(build, message):
    b = ml.Builder()
    with pytest.raises(ml.Error, match=message):
        build(b, b.param("x", "i32", (3, 4)))
