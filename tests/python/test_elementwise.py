"""StableHLO's elementwise ops at their edges, against Python's integers, `math` and NumPy."""

import itertools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import meshloom as ml

BF16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = [np.dtype("f2"), BF16, np.dtype("f4"), np.dtype("f8")]
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
INF, NAN = math.inf, math.nan

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(params=["interp", "cpu"])
def target(request):
    return request.param


def type_of(array):
    names = {"bool": "i1", "bfloat16": "bf16"}
    prefix = {"u": "ui"}.get(array.dtype.kind, array.dtype.kind)
    element = names.get(array.dtype.name, f"{prefix}{8 * array.itemsize}")
    return f"tensor<{''.join(f'{size}x' for size in array.shape)}{element}>"


def run(target, cases):
    """Runs cases of (op and attributes, operands, array of the result's type) as one program."""
    arrays, lines, types = [], [], [type_of(like) for _, _, like in cases]
    for k, (op, operands, _) in enumerate(cases):
        name, _, attributes = op.partition(" ")
        uses = ", ".join(f"%a{len(arrays) + i}" for i in range(len(operands)))
        signature = f"({', '.join(map(type_of, operands))}) -> {types[k]}"
        name = name if "." in name else f"stablehlo.{name}"
        lines.append(f'%r{k} = "{name}"({uses}) {{{attributes}}} : {signature}')
        arrays += operands
    params = ", ".join(f"%a{i}: {type_of(array)}" for i, array in enumerate(arrays))
    results = ", ".join(f"%r{k}" for k in range(len(cases)))
    text = "\n".join(
        [
            f"func.func @main({params}) -> ({', '.join(types)}) {{",
            *lines,
            f"return {results} : {', '.join(types)}\n}}",
        ]
    )
    return [np.asarray(out) for out in ml.compile(ml.parse(text), target)(*arrays)]


def check(target, cases, ulps=0):
    """Zeros must have the same sign, and NaN matches NaN."""
    for (op, operands, want), got in zip(cases, run(target, cases), strict=True):
        agree = got == want
        if want.dtype in FLOATS:
            apart = abs(got.view(f"u{got.itemsize}").astype(object) - want.view(f"u{got.itemsize}"))
            agree = (apart <= ulps * np.isfinite(want)) | (np.isnan(got) & np.isnan(want))
        wrong = ~np.asarray(agree)
        given = [x[wrong] for x in operands if x.shape == wrong.shape]
        assert not wrong.any(), f"{op} of {given} gives {got[wrong]}, not {want[wrong]}"


def pairs(values, dtype):
    return list(np.array(list(itertools.product(values, repeat=2)), dtype).T.copy())


def integer_cases(dtype):
    bits, limits = 8 * dtype.itemsize, np.iinfo(dtype)

    def unsigned(x):
        return x % 2**bits

    def signed(x):
        return unsigned(x + 2 ** (bits - 1)) - 2 ** (bits - 1)

    def quotient(a, b):
        return math.trunc(Fraction(a, b)) if b else -1

    meanings = {
        "divide": quotient,
        "remainder": lambda a, b: a - b * quotient(a, b),
        "power": lambda a, b: pow(a, abs(b), 2**bits) if b >= 0 or abs(a) == 1 else 0,
        "shift_left": lambda a, b: a << min(unsigned(b), bits),
        "shift_right_logical": lambda a, b: unsigned(a) >> min(unsigned(b), bits),
        "shift_right_arithmetic": lambda a, b: signed(a) >> min(unsigned(b), bits),
        "chlo.mulhi": lambda a, b: a * b >> bits,
        "popcnt": lambda a: unsigned(a).bit_count(),
        "count_leading_zeros": lambda a: bits - unsigned(a).bit_length(),
        "sign": lambda a: (a > 0) - (a < 0),
    }
    wrap = signed if dtype.kind == "i" else unsigned
    edges = [0, 1, -1, 2, -3, bits - 1, bits, bits + 1, limits.min, limits.max, 0x9E3779B97F4A7C15]
    both = pairs([wrap(x) for x in edges], dtype)
    for op, meaning in meanings.items():
        operands = both[: meaning.__code__.co_argcount]
        answers = map(meaning, *(x.tolist() for x in operands))
        yield op, operands, np.array([wrap(x) for x in answers], dtype)


def test_integer_ops(target):
    check(target, [case for dtype in INTEGERS for case in integer_cases(dtype)])


def exact_float_cases(dtype):
    limits = ml_dtypes.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, 0.5 - limits.epsneg / 2, 0.5, 1.5, 2.5, limits.max]
    ascending = [float(x) for x in [*sizes, INF, NAN]]
    ascending = [-x for x in reversed(ascending)] + ascending
    a, b = pairs(ascending, dtype)
    rank_a, rank_b = pairs(range(len(ascending)), int)
    unordered = np.isnan(a) | np.isnan(b)
    nan = dtype.type(NAN)
    yield "maximum", [a, b], np.where(unordered, nan, np.where(rank_a > rank_b, a, b))
    yield "minimum", [a, b], np.where(unordered, nan, np.where(rank_a < rank_b, a, b))
    for name, holds in {"LT": rank_a < rank_b, "EQ": rank_a == rank_b}.items():
        direction = f"comparison_direction = #stablehlo<comparison_direction {name}>"
        order = "compare_type = #stablehlo<comparison_type TOTALORDER>"
        yield f"compare {direction}, {order}", [a, b], holds
    yield "chlo.next_after", [a, b], np.where(a == b, b, np.nextafter(a, b))
    yield "sign", [a], np.where(a == 0, a, np.sign(a))
    yield "round_nearest_even", [a], np.rint(a)
    away = [math.floor(abs(Fraction(x)) + Fraction(1, 2)) if abs(x) < 9 else x for x in a.tolist()]
    yield "round_nearest_afz", [a], np.copysign(np.array(away, dtype), a)
    yield "is_finite", [a], np.isfinite(a)
    yield "chlo.is_inf", [a], np.isinf(a)
    yield "chlo.is_pos_inf", [a], a == INF
    yield "chlo.is_neg_inf", [a], a == -INF


def test_exact_float_ops(target):
    check(target, [case for dtype in FLOATS for case in exact_float_cases(dtype)])


def test_reductions_order_the_zeros(target):
    text = """meshloom 1
        func @f(%x: f32[37, 37], %y: f32[37, 37]) {
          %high = reduce_max(%x, dims=[1])
          %low = reduce_min(%y, dims=[0])
          return %high, %low
        }"""
    x = np.where(np.eye(37), 0.0, -0.0).astype("f4")
    high, low = map(np.asarray, ml.compile(ml.parse(text), target)(x, -x))
    assert not np.signbit(high).any()
    assert np.signbit(low).all()


def test_long_integers_are_rounded_once(target):
    cases = []
    for dtype, source in itertools.product(FLOATS[1:], ["i8", "u8"]):
        unit = 2 ** (62 - ml_dtypes.finfo(dtype).nmant)
        tie = 2**62 + unit // 2
        rounded = {tie - 1: 2**62, tie: 2**62, tie + 1: 2**62 + unit}
        sign = -1 if source == "i8" else 2
        given = np.array([sign * x for x in rounded], source)
        cases.append(
            ("convert", [given], np.array([sign * float(x) for x in rounded.values()], dtype))
        )
    check(target, cases)


def test_bitcasts_between_widths(target):
    raw = np.random.default_rng(0).integers(0, 64, (3, 8), "u1")
    cases = []
    for wide, narrow in [("f8", "i1"), ("i8", "f4"), ("u4", BF16), ("f2", "u1"), ("f4", "i4")]:
        whole = raw.view(wide)
        pieces = raw.view(narrow).reshape(*whole.shape, -1)
        pieces = pieces.reshape(whole.shape) if pieces.shape[-1] == 1 else pieces
        cases += [("bitcast_convert", [whole], pieces), ("bitcast_convert", [pieces], whole)]
    flags = np.unpackbits(raw[..., None], axis=-1, bitorder="little").astype(bool)
    check(target, [*cases, ("bitcast_convert", [raw], flags), ("bitcast_convert", [flags], raw)])


def test_reduce_precision_is_a_round_trip_with_no_subnormals(target):
    random = np.random.default_rng(0)
    x = random.integers(-4096, 4096, 400) * 2.0 ** random.integers(-30, 12, 400)
    x = np.array([*x, 65519, 65520, -0.0, INF, NAN], "f4")
    half = np.where(abs(x) < 2**-14 - 2**-26, x * 0, x.astype("f2"))
    formats = {(5, 10): half, (8, 7): x.astype(BF16), (11, 52): x}
    op = "reduce_precision exponent_bits = {} : i32, mantissa_bits = {} : i32"
    check(target, [(op.format(*bits), [x], want.astype("f4")) for bits, want in formats.items()])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_elementary_functions(target, dtype):
    meanings = {
        "exponential_minus_one": np.expm1, "log_plus_one": np.log1p, "cbrt": np.cbrt,
        "tan": np.tan, "chlo.asin": np.arcsin, "chlo.acos": np.arccos, "chlo.atan": np.arctan,
        "chlo.sinh": np.sinh, "chlo.cosh": np.cosh, "chlo.asinh": np.arcsinh,
        "chlo.acosh": np.arccosh, "chlo.atanh": np.arctanh,
        "chlo.erfc": np.vectorize(math.erfc),
    }  # fmt: skip
    sizes = [0, 1e-30, 1e-5, *np.linspace(0.05, 4, 60), 0.999, 1, 1.001, 89, 710, 1e10, 1e300, INF]
    x = np.array([*sizes, *np.negative(sizes), NAN]).astype(dtype)
    cases = [(op, [x], f(x.astype("f8")).astype(dtype)) for op, f in meanings.items()]
    check(target, cases, ulps=1 if dtype.itemsize == 2 else 4)


def inverse_by_bisection(x):
    low, high = 0.0, 7.0
    for _ in range(120):
        y = (low + high) / 2
        is_short = math.erf(y) < x if x < 0.5 else math.erfc(y) > 1 - x
        low, high = (y, high) if is_short else (low, y)
    return low


def test_erf_inv(target):
    cases = []
    for dtype, closest in [("f4", 3), ("f8", 53)]:
        x = np.array([1e-9, *np.linspace(0.01, 0.9, 40), *1 - 0.5 ** np.arange(1, closest)], dtype)
        y = [inverse_by_bisection(value) for value in x.tolist()]
        given = np.array([*x, *-x, 0, -0.0, 1, -1, 1.5], dtype)
        want = np.array([*y, *np.negative(y), 0, -0.0, INF, -INF, NAN], dtype)
        cases.append(("chlo.erf_inv", [given], want))
    check(target, cases, ulps=4)


def scaled_bessel(x):
    terms = (
        Fraction(x, 2) ** (2 * k + 1) / math.factorial(k) / math.factorial(k + 1) for k in range(99)
    )
    return float(sum(terms)) * math.exp(-abs(x))


def test_special_functions_at_known_values(target):
    gamma, pi, apery = np.euler_gamma, math.pi, 1.2020569031595942
    at_half = -gamma - 2 * math.log(2)
    tables = {
        "chlo.lgamma": {(5,): math.log(24), (-0.5,): math.log(4 * pi) / 2, (0,): INF},
        "chlo.bessel_i1e": {(x,): scaled_bessel(x) for x in (0, 1, -3, 19, 20, -45)},
        "chlo.digamma": {
            (1,): -gamma, (0.5,): at_half, (-1.5,): at_half + 8 / 3, (0,): NAN, (-2,): NAN,
            (-0.75,): -gamma - pi / 2 - 3 * math.log(2) + 4 / 3, (INF,): INF,
            (100,): math.fsum(1 / k for k in range(1, 100)) - gamma,
        },
        "chlo.zeta": {
            (2, 1): pi**2 / 6, (3, 0.5): 7 * apery, (2, -0.5): pi**2 / 2 + 4, (200, 1): 1,
            (1, 3): INF, (0.5, 1): NAN, (2, -1): INF, (3, -1): NAN, (2.5, -0.5): NAN,
        },
        "chlo.polygamma": {
            (0, 1): -gamma, (1, 0.5): pi**2 / 2, (2, 1): -2 * apery, (3, 1): pi**4 / 15,
            (0.5, 1): NAN, (-1, 1): NAN,
        },
    }  # fmt: skip
    cases = [
        (op, list(np.array(list(table), "f8").T.copy()), np.array(list(table.values()), "f8"))
        for op, table in tables.items()
    ]
    check(target, cases, ulps=16)


def test_chlo_broadcasts_and_constants():
    x, row, column = np.arange(6, dtype="i4").reshape(2, 3), np.int32([1, 2, 3]), np.int32([1, 2])
    greater = "chlo.broadcast_compare comparison_direction = #chlo<comparison_direction GT>"
    by_rows = "chlo.broadcast_shift_right_logical broadcast_dimensions = array<i64: 0>"
    cases = [
        ("chlo.broadcast_subtract", [column[:, None], row], column[:, None] - row),
        (greater, [x, row], x > row),
        (by_rows, [x, column], x >> column[:, None]),
        ("chlo.constant_like value = -7 : i32", [x], np.full_like(x, -7)),
        ("chlo.constant value = dense<[1, 2]> : tensor<2xi32>", [], column),
    ]
    check("interp", cases)


@pytest.mark.parametrize(
    ("op", "operands", "message"),
    [
        ("chlo.asin", [np.int32([1])], r"chlo.asin: expected floats, got i32\[1\]"),
        ("chlo.mulhi", [np.int32([1]), np.int8([1])], r"types differ: i32\[1\] and i8\[1\]"),
        ("popcnt", [np.float32([1])], "expected integers, got f32"),
        ("bitcast_convert", [np.int8([[1, 2]])], "expected a last dimension of 4 to make i32"),
        ("reduce_precision exponent_bits = 0, mantissa_bits = 1", [np.float32([1])], "e0m1"),
    ],
)
def test_bad_operands_are_refused(op, operands, message):
    with pytest.raises(ml.Error, match=rf":2:\d+: .*{message}"):
        run("interp", [(op, operands, np.int32([0]))])


# The known answers that the generators' authors publish, for a key and a counter of all zeros and
# of all ones.
@pytest.mark.parametrize(
    ("algorithm", "state", "words", "after"),
    [
        ("THREE_FRY", [0, 0], [0x6B200159, 0x99BA4EFE], [0, 1]),
        ("THREE_FRY", [-1, -1], [0x1CB996FC, 0xBB002BE7], [-1, 0]),
        ("DEFAULT", [0, 0], [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8], [0, 1]),
        ("PHILOX", [-1, -1, -1], [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD], [-1, 0, 0]),
    ],
)
def test_random_bits(target, algorithm, state, words, after):
    state = np.int64(state).view("u8")
    types = f"{type_of(state)}, {type_of(np.uint32(words))}"
    text = f"""func.func @main(%state: {type_of(state)}) -> ({types}) {{
        %next, %bits = stablehlo.rng_bit_generator %state, algorithm = {algorithm}
            : ({type_of(state)}) -> ({types})
        return %next, %bits : {types}
      }}"""
    following, bits = map(np.asarray, ml.compile(ml.parse(text), target)(state))
    assert (following.view("i8").tolist(), bits.tolist()) == (after, words)
