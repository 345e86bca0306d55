"""Each op on split operands: the answer of one device at every stage, and the bytes sent."""

import math
import random

import numpy as np
import pytest

import meshloom as ml
from test_regions import random_scatter

STAGES = "PropagateSharding", "LowerGlobalViewToLocalView", "LegalizeRedistribute", "LowerDistIR"
MESH = "mesh @m = [x=4, y=2, z=3]"


def program(params, body, results="", mesh="mesh @m = [x=4]"):
    """`body` defines %r."""
    arrow = f"-> ({results})" if results else ""
    returned = "" if "return %r" in body else "return %r"
    return ml.parse(f"{mesh} func @main({params}) {arrow} {{ {body} {returned} }}")


def inputs_for(module, **symbols):
    """Small integers, so that sums are exact in any order, and there are ties."""
    rng = np.random.default_rng(0)
    types = [param.type for param in module.entry.params]
    shapes = [[symbols.get(str(size), size) for size in each.shape] for each in types]
    return [
        np.asarray(rng.integers(-3, 12, shape)).astype(each.dtype)
        for each, shape in zip(types, shapes, strict=True)
    ]


def check(module, inputs=None, targets=()):
    """Returns the lowered module. The interpreter fills padding with NaN."""
    inputs = inputs or inputs_for(module)

    def run(program, target="interp"):
        return [np.asarray(result) for result in ml.compile(program, target)(*inputs)]

    expected, text = run(module), str(module)
    for name in STAGES:
        module = ml.passes.get(name)(module)
        np.testing.assert_equal(run(module), expected, err_msg=f"{name}\n{text}")
    for target in targets:
        np.testing.assert_equal(run(module, target), expected, err_msg=f"{target}\n{text}")
    return module


def traffic(module, inputs=None, targets=("cpu",)):
    """The kinds of collective, and the bytes that a device sends."""
    report = ml.compile(check(module, inputs, targets), "cpu").report()
    return {each["kind"] for each in report["collectives"]}, report["bytes_per_device"]


def permutes(elements):
    return ({"collective_permute"}, 4 * elements) if elements else (set(), 0)


def ints(rng, low, high, count):
    return [rng.randint(low, high) for _ in range(count)]


def random_layout(rng, rank):
    dims = [[] for _ in range(rank)]
    for axis in rng.sample("xyz", rng.choice([1, 2, 2])) if rank else ():
        rng.choice(dims).append(axis)
    return f"@m[{', '.join('(' + ', '.join(axes) + ')' if axes else '_' for axes in dims)}]"


def lowered_as_given(params, body, layout):
    """With %r on `layout`, whatever that costs."""
    result = program(params, body, mesh=MESH).entry.results[0].type
    typed = f"{body} : f32[{', '.join(map(str, result.shape))}] on {layout}"
    return program(params, typed, mesh=f"{MESH} after PropagateSharding")


def check_as_given(module, **symbols):
    inputs = inputs_for(module, **symbols)
    (expected,) = ml.compile(module, "interp")(*inputs)
    lowered = ml.passes.Sequential(map(ml.passes.get, STAGES[1:]))(module)
    (got,) = ml.compile(lowered, "interp")(*inputs)
    np.testing.assert_array_equal(np.asarray(got), np.asarray(expected), err_msg=str(module))


# Exchanges


@pytest.mark.parametrize(
    ("size", "op", "count", "sent"),
    [
        (16, "slice(%a, start=[1], shape=[15])", 15, 1),
        (16, "slice(%a, start=[1], shape=[8], stride=[2])", 8, 0),
        (32, "slice(%a, start=[5], shape=[7], stride=[4])", 7, 1),
        (16, "reverse(%a, dims=[0])", 16, 4),
        (16, "pad(%a, %fill, low=[1], high=[-1])", 16, 1),
        (16, "pad(%a, %fill, low=[0], high=[1], interior=[1])", 32, 0),
        (16, "pad(%a, %fill, low=[1], high=[0], interior=[1])", 32, 0),
    ],
)
def test_only_elements_that_change_device_are_sent(size, op, count, sent):
    module = program(
        f"%a: f32[{size}] on @m[x], %fill: f32[]", f"%r = {op}", f"f32[{count}] on @m[x]"
    )
    assert traffic(module) == permutes(sent)


def test_operands_of_a_concatenation_share_their_permutes():
    params = ", ".join(f"%{name}: f32[16] on @m[x]" for name in "qkv")
    module = program(params, "%r = concatenate(%q, %k, %v, dim=0)", "f32[48] on @m[x]")
    assert traffic(module) == permutes(2 * 4)


def test_a_whole_operand_of_a_concatenation_is_not_sent():
    params = "%a: f32[15] on @m[x], %b: f32[17] on @m[_]"
    module = program(params, "%r = concatenate(%a, %b, dim=0)", "f32[32] on @m[x]")
    assert traffic(module)[1] <= 4 * 2 * 4


def convolution(attrs, size=3, height=32):
    params = f"%a: f32[1, {height}, 32, 2] on @m[_, x, y, _], %w: f32[{size}, {size}, 2, 3]"
    body = f'%r = convolution(%a, %w, layout="NHWC,HWIO->NHWC", {attrs})'
    return program(params, body, mesh="mesh @m = [x=4, y=2]")


# A shard is 8 x 16 x 2. The two devices along y swap their columns in one permute.
@pytest.mark.parametrize(
    ("attrs", "rows", "columns"),
    [
        ("low=[1, 1], high=[1, 1]", 2, 1),
        ("low=[2, 0], high=[0, 2]", 2, 2),
        ("low=[0, 0], high=[1, 1], stride=[2, 2]", 1, 1),
        ("low=[3, 3], high=[3, 3], dilation=[3, 3]", 6, 3),
    ],
)
def test_a_convolution_exchanges_its_halo_with_the_corners(attrs, rows, columns):
    sent = 2 * (rows * 16 + (8 + rows) * columns)
    assert traffic(convolution(attrs), targets=["cpu", "cuda-sim"]) == permutes(sent)


def test_a_transposed_convolution_sends_no_row_that_it_skips():
    module = program(
        "%a: f32[1, 32, 2] on @m[_, x, _], %w: f32[3, 2, 3]",
        '%r = convolution(%a, %w, layout="NWC,WIO->NWC", low=[1], high=[2], base_dilation=[2])',
    )
    assert traffic(module) == permutes(2)


def test_the_gradient_of_the_weights_takes_a_halo_and_a_sum():
    module = program(
        "%a: f32[2, 32, 2] on @m[_, x, _], %dy: f32[2, 32, 3] on @m[_, x, _]",
        '%r = convolution(%a, %dy, layout="CWN,IWO->WNC", low=[1], high=[1])',
    )
    assert traffic(module) == ({"collective_permute", "all_reduce"}, 4 * (2 * 4 + 18 * 1.5))


def test_groups_of_features_share_a_halo():
    module = program(
        "%a: f32[1, 32, 4] on @m[_, x, _], %w: f32[3, 2, 6]",
        '%r = convolution(%a, %w, layout="NWC,WIO->NWC", low=[1], high=[1], feature_groups=2)',
    )
    assert traffic(module) == permutes(2 * 4)


def test_no_patches_are_stored():
    module = convolution("low=[2, 2], high=[2, 2]", size=5, height=256)
    patches = 4 * 64 * 16 * 2 * 25
    assert ml.compile(module, "cpu").report()["peak_bytes_per_device"] < patches / 3


def test_a_stencil_of_ones_own_gets_its_halo():
    kernel = """mesh @m = [x=4]
        kernel @k(a: f32[18], b: f32[16]) -> (out: f32[16]) {
          block out[%i < 16] = a[%i] + 2 * a[%i + 2] + b[%i]
        }"""
    params = "%a: f32[18] on @m[x], %b: f32[16] on @m[x]"
    module = program(params, "%r = call_tir(%a, %b, kernel=@k)", "f32[16] on @m[x]", kernel)
    assert traffic(module)[0] == {"collective_permute"}


def test_other_dimensions_may_be_symbolic():
    params = "%a: f32[n, 16] on @m[_, x], %fill: f32[]"
    module = program(params, "%r = pad(%a, %fill, low=[1, 1], high=[0, -1])")
    assert traffic(module, inputs_for(module, n=5))[0] == {"collective_permute"}


def test_a_symbolic_dimension_gets_a_halo():
    module = program(
        "%a: f32[1, n, 2] on @m[_, x, _], %w: f32[3, 2, 3]",
        '%r = convolution(%a, %w, layout="NWC,WIO->NWC", low=[2], high=[0])',
    )
    assert traffic(module, inputs_for(module, n=30)) == permutes(2 * 2)


def test_halos_suffice_for_any_size():
    rng = random.Random(0)
    for _ in range(12):
        attrs = {name: ints(rng, 1, 3, 2) for name in ("size", "stride", "dilation")}
        attrs |= {"low": ints(rng, -1, 4, 2), "high": ints(rng, 7, 9, 2)}
        text = ", ".join(f"{name}={values}" for name, values in attrs.items())
        layout = rng.choice(["x, y", "z, _", "(y, z), x"])
        params = f"%a: f32[n, 7] on @m[{layout}], %fill: f32[] on @m[]"
        added = ", _" * (2 - attrs["size"].count(1))
        module = lowered_as_given(
            params, f"%r = windows(%a, %fill, {text})", f"@m[{layout}{added}]"
        )
        for n in 1, 2, 5, 12, 25:
            check_as_given(module, n=n)


def random_move(rng, shape):
    rank = len(shape)
    kind = rng.choice(["slice", "pad", "reverse", "windows", "windows"])
    if kind == "slice":
        start, stride = [rng.randrange(n - 1) for n in shape], ints(rng, 1, 4, rank)
        most = [(n - 1 - a) // s + 1 for n, a, s in zip(shape, start, stride, strict=True)]
        if 1 not in most:
            sizes = [rng.randint(2, n) for n in most]
            return f"slice(%a, start={start}, stride={stride}, shape={sizes})", 0
    if kind == "pad":
        low, high, gaps = ints(rng, -1, 9, rank), ints(rng, 0, 9, rank), ints(rng, 0, 2, rank)
        return f"pad(%a, %fill, low={low}, high={high}, interior={gaps})", 0
    if kind != "windows":
        return f"reverse(%a, dims={rng.sample(range(rank), rng.randint(1, rank))})", 0
    size = ints(rng, 1, 4, rank)
    attrs = {name: ints(rng, 1, 3, rank) for name in ("stride", "dilation", "base_dilation")}
    attrs |= {"size": size, "low": ints(rng, -1, 5, rank), "high": ints(rng, 12, 14, rank)}
    text = ", ".join(f"{name}={values}" for name, values in attrs.items())
    return f"windows(%a, %fill, {text})", rank - size.count(1)


@pytest.mark.parametrize("seed", range(4))
def test_random_moves(seed):
    rng = random.Random(seed)
    for _ in range(10):
        shape = ints(rng, 3, 17, rng.randint(1, 2))
        layout = random_layout(rng, len(shape))
        op, added = random_move(rng, shape)
        params = f"%a: f32{shape} on {layout}, %fill: f32[] on @m[]"
        check_as_given(lowered_as_given(params, f"%r = {op}", layout[:-1] + ", _" * added + "]"))


def test_random_concatenations():
    rng = random.Random(0)
    for _ in range(20):
        layout = rng.choice(["@m[x, _]", "@m[z, y]", "@m[(y, z), _]"])
        whole = f"@m[_, {layout.rsplit(', ', 1)[1]}"
        sizes = ints(rng, 2, 14, rng.randint(2, 4))
        params = [
            f"%a{i}: f32[{n}, 3] on {rng.choice([layout, layout, whole])}"
            for i, n in enumerate(sizes)
        ]
        operands = ", ".join(f"%a{rng.randrange(len(sizes))}" for _ in sizes)
        check_as_given(
            lowered_as_given(", ".join(params), f"%r = concatenate({operands}, dim=0)", layout)
        )


def test_readers_of_one_value_share_their_halo():
    body = """%p = windows(%a, %fill, size=[3], low=[2]) %q = windows(%a, %fill, size=[2], low=[1])
        %s = reduce_max(%p, dims=[1]) %t = reduce_sum(%q, dims=[1]) %r = add(%s, %t)"""
    assert traffic(program("%a: f32[32] on @m[x], %fill: f32[]", body)) == permutes(2)


# Gather, scatter and dynamic slices


def test_taking_along_a_split_axis_sends_only_what_is_taken():
    module = program(
        "%a: f32[6, 21] on @m[y, x], %ids: i32[6, 1] on @m[y, _]",
        """%r = gather(%a, %ids, shape=[6], offset_dims=[], collapsed_dims=[1], start_dims=[1],
                       index_dim=1, operand_batch_dims=[0], index_batch_dims=[0])""",
        "f32[6] on @m[y]",
        "mesh @m = [x=4, y=2]",
    )
    assert traffic(module) == ({"all_reduce"}, 4 * 3 * 1.5)


def test_a_scatter_into_a_split_table_sends_nothing():
    params = "%t: f32[9, 4] on @m[x, _], %ids: i32[20] on @m[_], %u: f32[20, 4] on @m[_, _]"
    module = program(params, "%r = scatter_add(%t, %ids, %u)")
    assert traffic(module, targets=["cpu", "cuda-sim"]) == (set(), 0)


@pytest.mark.parametrize("reducer", ["add", "max", "min"])
def test_split_updates_leave_a_reduction_that_counts_the_table_once(reducer):
    module = program(
        "%t: f32[8, 4] on @m[_, _], %ids: i32[201] on @m[x], %u: f32[201, 4] on @m[x, _]",
        f"""%r = scatter(%t, %ids, %u, window_dims=[1], inserted_dims=[0], start_dims=[0],
                         index_dim=1) {{
              (%p: f32[], %q: f32[]) %s = {reducer}(%p, %q) return %s }}""",
        "f32[8, 4] on @m[x, _]",
    )
    assert traffic(module) == ({"reduce_scatter"}, 4 * 32 * 0.75)


@pytest.mark.parametrize("seed", range(2))
def test_random_scatters(seed):
    rng = random.Random(seed)
    for _ in range(25):
        *shapes, attrs = random_scatter(rng)
        dtypes = "f32", rng.choice(["i8", "i32", "u64"]), "f32"
        params = [
            f"%{name}: {dtype}{shape} on {random_layout(rng, len(shape))}"
            for name, dtype, shape in zip("tiu", dtypes, shapes, strict=True)
        ]
        text = ", ".join(f"{name}={values}" for name, values in attrs.items())
        region = (
            f"(%p: f32[], %q: f32[]) %s = {rng.choice(['add', 'max', 'sub'])}(%q, %p) return %s"
        )
        module = program(
            ", ".join(params), f"%r = scatter(%t, %i, %u, {text}) {{ {region} }}", mesh=MESH
        )
        table, ids, updates = inputs_for(module)
        check(module, [table, np.asarray(ids // 3), updates])


@pytest.mark.parametrize("start", [-2, 3, 7, 40])
def test_dynamic_starts_are_clamped_globally(start):
    params = "%a: f32[14] on @m[x], %u: f32[5], %at: i32[]"
    update = program(params, "%r = dynamic_update_slice(%a, %u, %at)")
    inputs = [*inputs_for(update)[:2], np.array(start, np.int32)]
    assert traffic(update, inputs) == (set(), 0)
    read = program(params, "%r = dynamic_slice(%a, %at, shape=[2])", "f32[2] on @m[_]")
    assert traffic(read, inputs) == ({"all_reduce"}, 4 * 2 * 1.5)


def test_a_tensor_that_is_wholly_overwritten_is_not_gathered():
    params = "%a: f32[14] on @m[x], %u: f32[14] on @m[x], %at: i32[]"
    assert traffic(program(params, "%r = dynamic_update_slice(%a, %u, %at)")) == (set(), 0)


# Along a split axis


@pytest.mark.parametrize("op", ["argmax", "argmin"])
def test_ties_go_to_the_first_shard(op):
    kinds, sent = traffic(program("%a: f32[2, 201] on @m[_, x]", f"%r = {op}(%a)"))
    assert kinds == {"all_reduce"}
    assert sent <= 2 * (2 * 4 * 1.5)


TOP_K = "%r, %i = top_k(%a, k={}) return %r, %i"


@pytest.mark.parametrize("dtype", ["f32", "i32"])
def test_top_k_gathers_only_candidates(dtype):
    module = program(f"%a: {dtype}[1, 201] on @m[_, x]", TOP_K.format(3))
    assert traffic(module, targets=["cpu", "cuda-sim"]) == ({"all_gather"}, 3 * 3 * 8)


@pytest.mark.parametrize(("size", "k"), [(5, 5), (9, 4), (9, 0), (3, 1)])
def test_top_k_never_takes_padding(size, k):
    types = f"f32[2, {k}] on @m[_, _], i32[2, {k}] on @m[_, _]"
    body = f"%r, %i = top_k(%a, k={k}) : {types} return %r, %i"
    module = program(
        f"%a: f32[2, {size}] on @m[_, x]", body, mesh=f"{MESH} after PropagateSharding"
    )
    worst = np.full((2, size), -1, np.int32).view(np.float32)
    lowered = ml.passes.Sequential(map(ml.passes.get, STAGES[1:]))(module)
    for x in worst, *inputs_for(module):
        got, expected = (ml.compile(each, "interp")(x) for each in (lowered, module))
        np.testing.assert_equal(list(map(np.asarray, got)), list(map(np.asarray, expected)))


@pytest.mark.parametrize("reverse", [0, 1])
@pytest.mark.parametrize(("size", "reducer"), [(40, "sum"), (37, "sum"), (9, "max"), (37, "min")])
def test_running_totals_send_one_total_a_shard(size, reducer, reverse):
    body = f'%r = cumulative(%a, dim=0, reducer="{reducer}", reverse={reverse})'
    module = program(f"%a: f32[{size}, 1] on @m[x, _]", body)
    assert traffic(module, targets=["cpu"] * (size == 37)) == ({"all_gather"}, 3 * 4)


def test_split_axes_of_symbolic_size():
    body = "%c = cumulative(%a, reverse=1) %r, %i = top_k(%c, k=2) return %r, %i"
    module = program("%a: f32[n] on @m[x]", body)
    for n in 2, 5, 16:
        assert traffic(module, inputs_for(module, n=n)) == ({"all_gather"}, 3 * 4 + 3 * 2 * 8)


def test_sort_moves_the_split_to_another_dimension():
    assert traffic(program("%a: f32[8, 16] on @m[_, x]", "%r = sort(%a)"))[0] == {"all_to_all"}


# Reshape


def reshape(before, given, after, wanted):
    results = f"f32{after} on @m[{wanted}]" if wanted else ""
    body = f"%r = reshape(%a, shape={after})"
    return program(f"%a: f32{before} on @m[{given}]", body, results, "mesh @m = [x=4, y=2]")


@pytest.mark.parametrize(
    ("before", "given", "after", "wanted"),
    [
        ([4, 6], "x, y", [24], "(x, y)"),
        ([24], "(x, y)", [4, 6], "x, y"),
        ([16], "x", [2, 8], "x:(1)2, x:(2)2"),
        ([16], "x", [2, 8], None),
        ([3, 4, 10], "_, x, y", [3, 40], None),
    ],
)
def test_a_reshape_that_keeps_its_digits_sends_nothing(before, given, after, wanted):
    assert traffic(reshape(before, given, after, wanted)) == (set(), 0)


def test_an_uneven_reshape_exchanges_the_ends():
    # Runs of 24, 24, 24 and 8 become runs of 20.
    assert traffic(reshape([10, 8], "x, _", [80], "x")) == permutes(12)


def test_a_misaligned_reshape_gathers_nothing():
    kinds, _ = traffic(reshape([10, 12], "_, x", [8, 15], "x, _"))
    assert kinds == {"all_to_all", "collective_permute"}


def test_random_reshapes():
    rng = random.Random(0)

    def random_shape(primes):
        shape = [1] * rng.randint(1, 3)
        for prime in primes:
            shape[rng.randrange(len(shape))] *= prime
        return shape

    for _ in range(40):
        primes = rng.choices([2, 2, 2, 3, 5], k=rng.randint(2, 5))
        before, after = random_shape(primes), random_shape(primes)
        assert math.prod(before) == math.prod(after)
        results = rng.choice(["", f"f32{after} on {random_layout(rng, len(after))}"])
        params = f"%a: f32{before} on {random_layout(rng, len(before))}"
        check(program(params, f"%r = reshape(%a, shape={after})", results, MESH))
