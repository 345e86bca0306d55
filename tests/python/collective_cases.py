"""StableHLO programs full of collectives, with what NumPy says they give.

`exe(*case.inputs)` must return `case.expected`, as `check` compares them. Each case has 4 or 6
devices. Most are partitioned modules, whose tensors are stacks with a row for each device.
"""

import functools
from typing import NamedTuple

import ml_dtypes
import numpy as np

INTEGERS = ["i8", "i16", "i32", "i64", "ui8", "ui16", "ui32", "ui64"]
DTYPES = {
    "i1": np.bool_,
    **{name: np.dtype(name.replace("i", "int")) for name in INTEGERS},
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
}
NAMES = {np.dtype(dtype): name for name, dtype in DTYPES.items()}
TOKEN = "!stablehlo.token"

# The strategies, as the channel and the flag that choose them.
REPLICAS, PARTITIONS, BOTH, FLAT = (0, False), (1, False), (2, False), (3, True)


class Case(NamedTuple):
    name: str
    text: str
    inputs: tuple
    expected: tuple


def check(case, results):
    """Bit for bit, but any NaN will do for another."""
    assert len(results) == len(case.expected), case.name
    for index, (result, want) in enumerate(zip(results, case.expected, strict=True)):
        got, place = np.asarray(result), f"{case.name}, result {index}"
        assert (got.dtype, got.shape) == (want.dtype, want.shape), place
        if is_float(want):
            got, want = got.astype(np.float64), want.astype(np.float64)
            known = ~np.isnan(want)
            np.testing.assert_array_equal(np.signbit(got[known]), np.signbit(want[known]), place)
        np.testing.assert_array_equal(got, want, place)


def is_float(array):
    return "f" in NAMES[array.dtype]


def tensor(shape, element):
    return f"tensor<{'x'.join([*map(str, shape), element])}>"


def table(rows):
    width = max(map(len, rows), default=0)
    padded = [[*row, *[-1] * (width - len(row))] for row in rows]
    return f"dense<{padded or ''}> : {tensor([len(rows), width], 'i64')}"


def channel(handle, kind=1):
    return f"channel_handle = #stablehlo.channel_handle<handle = {handle}, type = {kind}>"


def extreme(pick, sign_wins):
    """NumPy's maximum and minimum do not tell the zeros apart."""

    def combine(a, b):
        if not is_float(a):
            return pick(a, b)
        x, y = a.astype(np.float64), b.astype(np.float64)
        zero = np.where(sign_wins(np.signbit(x), np.signbit(y)), -0.0, 0.0)
        return np.where((x == 0) & (y == 0), zero, pick(x, y)).astype(a.dtype)

    return combine


REDUCERS = {
    "add": np.add,
    "multiply": np.multiply,
    "maximum": extreme(np.maximum, np.logical_and),
    "minimum": extreme(np.minimum, np.logical_or),
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "subtract": np.subtract,  # which shows the order of the fold
}


def region(reducer, element):
    scalar = tensor([], element)
    return f"""({{ ^bb0(%l: {scalar}, %r: {scalar}):
      %lr = stablehlo.{reducer} %l, %r : {scalar}
      stablehlo.return %lr : {scalar} }})"""


class Value(NamedTuple):
    name: str
    stack: np.ndarray  # [devices, ...]

    @property
    def type(self):
        return tensor(self.stack.shape[1:], NAMES[self.stack.dtype])


def names(values):
    return ", ".join(value.name for value in values)


def types(values):
    return ", ".join(value.type for value in values)


class Program:
    """Writes a partitioned module, and works out each value on every device as it goes."""

    def __init__(self, replicas, partitions):
        self.replicas, self.partitions, self.devices = replicas, partitions, replicas * partitions
        self.params, self.lines, self.results = [], [], []
        self.random = np.random.default_rng(self.devices)

    def given(self, stack):
        self.params.append(Value(f"%arg{len(self.params)}", stack))
        return self.params[-1]

    def numbers(self, *shape, element="f32", limit=100):
        """Floats are whole numbers, so that their sums are exact. Integers use all their bits."""
        dtype, shape = np.dtype(DTYPES[element]), (self.devices, *shape)
        if element in INTEGERS:
            info = np.iinfo(dtype)
            return self.given(self.random.integers(info.min, info.max, shape, dtype, endpoint=True))
        whole = self.random.integers(-limit, limit + 1, shape)
        return self.given(whole > 0 if element == "i1" else whole.astype(dtype))

    def oddities(self, *shape, element):
        pool = [0.0, -0.0] * 6 + [np.nan, np.inf, -np.inf, 1.5, -2.5]
        return self.given(self.random.choice(pool, (self.devices, *shape)).astype(DTYPES[element]))

    def add(self, op, operands, stacks, attrs=(), body=""):
        """Every value that a program makes is one of its results."""
        made = [Value(f"%v{len(self.lines)}_{i}", stack) for i, stack in enumerate(stacks)]
        self.lines.append(
            f'{names(made)} = "stablehlo.{op}"({names(operands)}) {body} {{{", ".join(attrs)}}}'
            f" : ({types(operands)}) -> ({types(made)})"
        )
        self.results += made
        return made[0]

    def ranks(self, rows, strategy):
        grid = np.arange(self.devices).reshape(self.replicas, self.partitions)
        if strategy == FLAT:
            return rows
        if strategy == PARTITIONS:
            return [list(replica[row]) for row in rows or [slice(None)] for replica in grid]
        blocks = [grid[row].T for row in rows or [slice(None)]]
        if strategy == BOTH:
            return [list(block.ravel()) for block in blocks]
        return [list(partition) for block in blocks for partition in block]

    def among(self, op, operands, rows, strategy, meaning, attrs=(), body="", roots=None):
        """`meaning` maps the members' values, and the position of the root, to their results."""
        operands = [operands] if isinstance(operands, Value) else operands
        stacks = []
        for index, operand in enumerate(operands):
            made = {}
            for group in self.ranks(rows, strategy):
                results = meaning(list(operand.stack[group]), roots[index] if roots else 0)
                made.update(zip(group, results, strict=True))
            nothing = np.zeros_like(results[0])
            stacks.append(np.stack([made.get(rank, nothing) for rank in range(self.devices)]))
        attrs = [*attrs, f"replica_groups = {table(rows)}", channel(strategy[0])]
        attrs += ["use_global_device_ids"] * strategy[1] + ["has_dynamic_root"] * bool(roots)
        if roots:
            operands = [*operands, self.given(np.tile(np.int32(roots), (self.devices, 1)))]
        return self.add(op, operands, stacks, attrs, body)

    def reducing(self, op, x, rows, strategy, share, attrs=(), by="add", wide=None, roots=None):
        element = wide or NAMES[(x if isinstance(x, Value) else x[0]).stack.dtype]

        def meaning(values, root):
            parts = [np.asarray(value).astype(DTYPES[element]) for value in values]
            with np.errstate(all="ignore"):
                return share(np.asarray(functools.reduce(REDUCERS[by], parts)), len(values), root)

        return self.among(op, x, rows, strategy, meaning, attrs, region(by, element), roots)

    def all_reduce(self, x, rows, strategy, **options):
        def share(total, members, _):
            return [total] * members

        return self.reducing("all_reduce", x, rows, strategy, share, **options)

    def reduce(self, x, rows, strategy, **options):
        def share(total, members, root):
            return [total if i == root else np.zeros_like(total) for i in range(members)]

        return self.reducing("collective_reduce", x, rows, strategy, share, **options)

    def reduce_scatter(self, x, rows, strategy, dim=0, **options):
        def share(total, members, _):
            return np.split(total, members, dim)

        attrs = [f"scatter_dimension = {dim} : i64"]
        return self.reducing("reduce_scatter", x, rows, strategy, share, attrs, **options)

    def all_gather(self, x, rows, strategy, dim=0):
        def meaning(values, _):
            return [np.concatenate(values, dim)] * len(values)

        return self.among("all_gather", x, rows, strategy, meaning, [f"all_gather_dim = {dim}"])

    def all_to_all(self, x, rows, strategy, split=0, concat=0):
        count = len(rows[0])

        def meaning(values, _):
            parts = [np.split(value, count, split) for value in values]
            return [np.concatenate(own, concat) for own in zip(*parts, strict=True)]

        attrs = [f"split_dimension = {split}, concat_dimension = {concat}, split_count = {count}"]
        return self.among("all_to_all", x, rows, strategy, meaning, attrs)

    def broadcast(self, x, rows, strategy, roots=None):
        def meaning(values, root):
            return [values[root]] * len(values)

        return self.among("collective_broadcast", x, rows, strategy, meaning, roots=roots)

    def moved(self, stack, pairs, strategy):
        result = np.zeros_like(stack)
        for source, target in self.ranks(pairs, strategy):
            result[target] = stack[source]
        return result

    def permute(self, x, pairs, strategy):
        attrs = [f"source_target_pairs = {table(pairs)}", channel(strategy[0])]
        return self.add("collective_permute", [x], [self.moved(x.stack, pairs, strategy)], attrs)

    def ids(self):
        replica, partition = np.divmod(np.arange(self.devices, dtype=np.uint32), self.partitions)
        self.add("replica_id", [], [replica])
        self.add("partition_id", [], [partition])

    def written(self, text, **stacks):
        """Ops in their own words, and the values that they must give."""
        self.lines.append(text)
        self.results += [Value(f"%{name}", stack) for name, stack in stacks.items()]

    def case(self, name, functions="", dialect="stablehlo"):
        counts = f"mhlo.num_replicas = {self.replicas}, mhlo.num_partitions = {self.partitions}"
        params = ", ".join(f"{value.name}: {value.type}" for value in self.params)
        body = "\n".join(self.lines)
        text = f"""module attributes {{{counts}}} {{
          func.func @main({params}) -> ({types(self.results)}) {{
            {body}
            return {names(self.results)} : {types(self.results)}
          }}
          {functions}
        }}"""
        inputs, expected = (tuple(v.stack for v in each) for each in (self.params, self.results))
        return Case(name, text.replace("stablehlo", dialect), inputs, expected)


def send(name, operands, kinds, pairs, handle=1, token="%token"):
    """With no pairs, as a transfer to the host."""
    attrs = f"source_target_pairs = {table(pairs)}" if pairs else "is_host_transfer = true"
    return f"""{name} = "stablehlo.send"({operands}, {token})
      {{{channel(handle, 1 if pairs else 2)}, {attrs}}} : ({kinds}, {TOKEN}) -> {TOKEN}"""


def recv(results, kinds, pairs, handle=1, token="%token"):
    attrs = f"source_target_pairs = {table(pairs)}" if pairs else "is_host_transfer = true"
    return f"""{results}, {results.split(",")[0]}_token = "stablehlo.recv"({token})
      {{{channel(handle, 1 if pairs else 3)}, {attrs}}} : ({TOKEN}) -> ({kinds}, {TOKEN})"""


def total(name, operand, kind, rows, element="f32"):
    attrs = f"replica_groups = {table(rows)}, {channel(1)}, use_global_device_ids"
    return f"""{name} = "stablehlo.all_reduce"({operand}) {region("add", element)} {{{attrs}}}
      : ({kind}) -> {kind}"""


def loop(name, times, start, kind, step):
    """`step` goes from %v to %w."""
    return f"""{name}_zero = stablehlo.constant dense<0> : tensor<i32>
      {name}_count, {name} = stablehlo.while(%n = {name}_zero, %v = {start}) : tensor<i32>, {kind}
      cond {{
        %goes = stablehlo.compare LT, %n, {times} : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %goes : tensor<i1>
      }} do {{
        {step}
        %one = stablehlo.constant dense<1> : tensor<i32>
        %m = stablehlo.add %n, %one : tensor<i32>
        stablehlo.return %m, %w : tensor<i32>, {kind}
      }}"""


NEW_TOKEN = f"%token = stablehlo.after_all : {TOKEN}"
RING = [[0, 1], [1, 2], [2, 3], [3, 0]]


def strategies():
    p = Program(2, 3)
    p.ids()
    x = p.numbers(6, 2)
    for rows, strategy in [([[1, 0]], REPLICAS), ([[1, 0]], BOTH), ([[4, 0, 3], [1, 5, 2]], FLAT)]:
        p.all_reduce(x, rows, strategy)
        p.all_gather(x, rows, strategy)
        p.reduce_scatter(x, rows, strategy)
        p.reduce(x, rows, strategy)
    p.all_gather(x, [[1], [0]], BOTH)
    p.all_gather(x, [], REPLICAS)
    p.all_gather(x, [], BOTH)
    for rows, strategy in [([[1, 0]], REPLICAS), ([[2, 0, 1]], PARTITIONS)]:
        p.all_to_all(x, rows, strategy)
        p.broadcast(x, rows, strategy)
    p.broadcast(x, [], PARTITIONS)
    p.permute(x, [[1, 0]], REPLICAS)
    p.permute(x, [[0, 2], [2, 1], [1, 0]], PARTITIONS)
    return p.case("strategies")


def uneven_groups():
    p = Program(1, 6)
    x = p.numbers(5)
    for rows in [[5, 0, 2], [3], [4, 1]], [[1, 2, 3, 5], [4, 0]]:
        p.all_reduce(x, rows, FLAT)
        p.reduce(x, rows, FLAT, by="maximum")
    for rows in [[4, 1]], [[3, 0], [2, 5]], [[2]], [[5, 3, 1, 0]]:
        p.broadcast(x, rows, PARTITIONS)
    for pairs in [[0, 5]], [[3, 3], [1, 2], [2, 4]], [[0, 1], [1, 0], [2, 3], [3, 4], [4, 2]]:
        p.permute(x, pairs, PARTITIONS)
    p.all_to_all(p.numbers(4), [[5, 0], [1, 3], [4, 2]], PARTITIONS)
    return p.case("uneven_groups")


def dimensions():
    p = Program(2, 2)
    x, rows = p.numbers(4, 8, 4), [[2, 0, 3, 1]]
    for dim in range(3):
        p.all_gather(x, rows, FLAT, dim)
        p.reduce_scatter(x, rows, FLAT, dim)
        for concat in range(3):
            p.all_to_all(x, [[1, 0]], PARTITIONS if concat else REPLICAS, dim, concat)
    p.all_gather(p.numbers(1, 3), rows, FLAT, 1)
    return p.case("dimensions")


def variadic():
    p = Program(3, 2)
    alike = [p.numbers(3), p.numbers(2, 3), p.numbers()]
    mixed = [p.numbers(3, 2), p.numbers(6, 1, element="i8"), p.numbers(3, 3, element="f64")]
    p.all_reduce(alike, [[2, 0], [1]], BOTH)
    p.reduce(alike, [[2, 0, 1]], REPLICAS)
    p.all_gather(mixed, [[2, 0, 1]], REPLICAS, 1)
    p.all_to_all(mixed, [[1, 2, 0]], REPLICAS, 0, 1)
    p.broadcast(mixed, [[1, 2]], REPLICAS)
    return p.case("variadic")


def element_types(name, elements):
    p, everyone = Program(2, 2), [[1, 3, 0, 2]]
    for element in elements:
        x = p.numbers(12, element=element, limit=3)
        odd = p.oddities(24, element=element) if is_float(x.stack) else x
        for by, operand in {"add": x, "multiply": x, "maximum": odd, "minimum": odd}.items():
            p.all_reduce(operand, everyone, FLAT, by=by)
            p.reduce_scatter(operand, everyone, FLAT, by=by)
            p.reduce(operand, [[1, 0]], REPLICAS, by=by)
        p.all_gather(odd, everyone, FLAT)
        p.all_to_all(odd, [[1, 0]], REPLICAS)
        p.broadcast(odd, [[1, 0]], PARTITIONS)
        p.permute(odd, [[0, 1]], REPLICAS)
    return p.case(name)


def reducers():
    p = Program(2, 3)
    x, flags = p.numbers(2, 3, element="i32"), p.numbers(9, element="i1")
    unsorted, uneven = [[4, 0, 3], [1, 5, 2]], [[5, 0, 2], [3], [4, 1]]
    p.all_reduce(x, [[1, 0]], BOTH, by="xor")
    p.all_reduce(x, unsorted, FLAT, by="subtract")
    p.all_reduce(x, uneven, FLAT, by="subtract")
    p.reduce(x, uneven, FLAT, by="subtract")
    p.reduce_scatter(x, unsorted, FLAT, 1, by="subtract")
    for by in "and", "or", "xor":
        p.all_reduce(flags, unsorted, FLAT, by=by)
    p.all_reduce(p.numbers(4, element="i8"), [], BOTH, wide="i32")
    p.reduce_scatter(p.numbers(6, element="bf16", limit=250), [], BOTH, wide="f32")
    return p.case("reducers")


def dynamic_roots():
    p = Program(1, 6)
    odd, x = p.oddities(16, element="f32"), p.numbers(3, element="i16")
    several = [odd, x, p.numbers(5, element="i1"), p.oddities(16, element="bf16")]
    p.broadcast(several, [[4, 0, 3], [1, 5, 2]], PARTITIONS, roots=[2, 0, 1, 1])
    p.broadcast(odd, [[5, 2]], PARTITIONS, roots=[1])
    p.reduce([x, x], [[5, 0, 2, 3], [4, 1]], FLAT, roots=[1, 0])
    p.reduce(x, [[4, 0, 3], [1, 5, 2]], FLAT, by="subtract", roots=[2])
    return p.case("dynamic_roots")


def sized(name, odd_shape, even_shape):
    p, rows = Program(1, 4), [[3, 1, 0, 2]]
    odd, even = p.numbers(*odd_shape), p.numbers(*even_shape)
    p.all_reduce(odd, rows, FLAT)
    p.reduce(odd, rows, FLAT)
    p.all_gather(odd, [[3, 1], [0, 2]], FLAT)
    p.broadcast(odd, [[2, 3, 0]], PARTITIONS)
    p.permute(odd, RING, PARTITIONS)
    p.reduce_scatter(even, rows, FLAT)
    p.all_to_all(even, rows, PARTITIONS)
    p.written(
        f"""{NEW_TOKEN} {send("%sent", odd.name, odd.type, RING)} {recv("%got", odd.type, RING)}""",
        got=np.roll(odd.stack, 1, 0),
    )
    return p.case(name)


def loops():
    """Each replica makes a number of trips of its own."""
    p = Program(2, 2)
    x, trips = p.numbers(3), p.given(np.int32([2, 2, 5, 5]))
    step = f"""%turned = "stablehlo.collective_permute"(%v)
        {{source_target_pairs = {table([[0, 1]])}, {channel(1)}}} : ({x.type}) -> {x.type}
      {total("%sum", "%turned", x.type, [[0, 1], [3, 2]])}
      %w = stablehlo.add %sum, %v : {x.type}"""
    want = x.stack.copy()
    for first in 0, 2:
        for _ in range(trips.stack[first]):
            want[first : first + 2] += want[first].copy()
    p.written(loop("%looped", trips.name, x.name, x.type, step), looped=want)
    p.all_reduce(p.results[-1], [[0, 1]], BOTH)
    return p.case("loops")


def ring():
    """Everyone sends before anyone receives, in a loop too."""
    p = Program(1, 4)
    x, trips = p.numbers(5), p.given(np.full(4, 3, np.int32))
    step = f"""{send("%passed", "%v", x.type, RING)}
      {recv("%taken", x.type, RING, token="%passed")}
      %w = stablehlo.add %taken, {x.name} : {x.type}"""
    want = x.stack
    for _ in range(3):
        want = np.roll(want, 1, 0) + x.stack
    p.written(NEW_TOKEN + "\n" + loop("%looped", trips.name, x.name, x.type, step), looped=want)
    return p.case("ring")


def channels():
    """Each channel is a queue of its own, and its messages may be taken long after."""
    p = Program(2, 3)
    a, b, c = p.numbers(4), p.numbers(4), p.numbers(2, 3, element="i16")
    turn, some, across = [[0, 1], [1, 2], [2, 0]], [[0, 2], [1, 1]], [[1, 0]]
    both = types([b, c])
    p.written(
        f"""{NEW_TOKEN}
        {send("%s0", a.name, a.type, turn, 1)} {send("%s1", b.name, b.type, turn, 1)}
        {send("%s2", names([b, c]), both, turn, 2)} {send("%s3", a.name, a.type, some, 3)}
        {send("%s4", c.name, c.type, across, 0)}"""
    )
    p.all_reduce(a, [], BOTH)
    p.written(
        f"""{recv("%r4", c.type, across, 0)} {recv("%r3", a.type, some, 3)}
        {recv("%r2, %q2", both, turn, 2)}
        {recv("%unused", a.type, turn, 1)} {recv("%r1", b.type, turn, 1)}""",
        r4=p.moved(c.stack, across, REPLICAS),
        r3=p.moved(a.stack, some, PARTITIONS),
        r2=p.moved(b.stack, turn, PARTITIONS),
        q2=p.moved(c.stack, turn, PARTITIONS),
        r1=p.moved(b.stack, turn, PARTITIONS),
    )
    return p.case("channels")


def only_tokens():
    """A call, a loop and a branch that give nothing but tokens."""
    p = Program(1, 4)
    x, y = p.numbers(3), p.numbers(3)
    twice, choice = p.given(np.full(4, 2, np.int32)), p.given(np.int32([0, 1, 1, 0]))
    post = f"func.call @post({x.name}, %token) : ({x.type}, {TOKEN}) -> {TOKEN}"
    branches = ", ".join(
        f"{{ {send('%t', value.name, x.type, RING)} stablehlo.return %t : {TOKEN} }}"
        for value in (x, y)
    )
    chosen = np.where(choice.stack[:, None] == 0, x.stack, y.stack)
    p.written(
        f"""{NEW_TOKEN} %called = {post}
        {loop("%looped", twice.name, "%token", TOKEN, send("%w", y.name, y.type, RING, token="%v"))}
        %chosen = "stablehlo.case"({choice.name}) ({branches}) : (tensor<i32>) -> {TOKEN}
        {" ".join(recv(f"%r{i}", x.type, RING) for i in range(4))}""",
        **{f"r{i}": np.roll(s, 1, 0) for i, s in enumerate([x.stack, y.stack, y.stack, chosen])},
    )
    function = f"""func.func private @post(%x: {x.type}, %token: {TOKEN}) -> {TOKEN} {{
      {send("%t", "%x", x.type, RING)}
      return %t : {TOKEN} }}"""
    return p.case("only_tokens", function)


def older_spelling():
    p = Program(2, 2)
    p.ids()
    x = p.numbers(2, 4)
    p.all_reduce(x, [[1, 0]], BOTH)
    p.all_gather(x, [[3, 0], [1, 2]], FLAT, 1)
    p.reduce_scatter(x, [[1, 0]], REPLICAS, 1, by="maximum")
    p.all_to_all(x, [[1, 0]], PARTITIONS, 1, 0)
    p.broadcast(x, [[1, 0]], REPLICAS)
    p.reduce(x, [[1, 0]], REPLICAS)
    p.permute(x, [[0, 1]], PARTITIONS)
    y, both = p.numbers(2, 4), [f"replica_groups = {table([[1, 0]])}"]
    p.add("cross-replica-sum", [x], [x.stack + np.roll(x.stack, 2, 0)], both)
    # Replica 1, which is the first member, gets everyone's x, and replica 0 everyone's y.
    parts = [np.concatenate([y.stack[source], x.stack[source]]) for source in ([2, 3], [0, 1])]
    p.add("all_to_all", [x, y], parts, both)
    p.written(
        f"""%token = stablehlo.create_token : {TOKEN}
        {send("%sent", x.name, x.type, [[1, 0]])} {recv("%got", x.type, [[1, 0]])}
        %zero = stablehlo.constant dense<0.0> : tensor<f32>
        %rows = stablehlo.reduce(%got init: %zero) applies stablehlo.add across dimensions = [1]
          : ({x.type}, tensor<f32>) -> tensor<2xf32>""",
        rows=p.moved(x.stack, [[1, 0]], PARTITIONS).sum(2),
    )
    return p.case("older_spelling", dialect="mhlo")


def in_parallel(name, programs, functions, inputs, expected):
    def values(prefix, arrays):
        return [Value(f"%{prefix}{i}", array[None]) for i, array in enumerate(arrays)]

    params, results = values("arg", inputs), values("out", expected)
    text = f"""{functions}
      func.func @main({", ".join(f"{v.name}: {v.type}" for v in params)}) -> ({types(results)}) {{
        {names(results)} = "interpreter.run_parallel"({names(params)}) {{programs = {programs}}}
          : ({types(params)}) -> ({types(results)})
        return {names(results)} : {types(results)}
      }}"""
    return Case(name, text, tuple(inputs), tuple(expected))


def programs_that_swap():
    """Both sides send and then receive. They name no peers, and their tensors differ."""
    floats, integers = "tensor<3xf32>", "tensor<2x2xi64>"

    def side(name, gives, takes, out, back):
        return f"""func.func @{name}(%x: {gives}) -> {takes} {{
          {NEW_TOKEN} {send("%sent", "%x", gives, None, out)}
          {recv("%got", takes, None, back, "%sent")}
          return %got : {takes} }}"""

    functions = side("left", floats, integers, 1, 2) + side("right", integers, floats, 2, 1)
    a, d = np.float32([[1, 2, 3], [4, 5, 6]])
    b, c = np.arange(8).reshape(2, 2, 2)
    programs = "[[@left, @right], [@right, @left]]"
    return in_parallel("programs_that_swap", programs, functions, [a, b, c, d], [b, a, d, c])


def programs_that_meet():
    """One program ignores the first sum, and the other the second. The third only helps."""
    kind, everyone = "tensor<3xf32>", [[0, 1, 2, 3, 4, 5]]
    attrs = f"replica_groups = {table([[0, 1, 2]])}, all_gather_dim = 0"

    def program(name, second, results, kinds):
        return f"""func.func @{name}(%x: {kind}) -> ({kinds}) {{
          {total("%first", "%x", kind, everyone)}
          %y = stablehlo.{second} : {kind}
          %all = "stablehlo.all_gather"(%y) {{{attrs}}} : ({kind}) -> tensor<9xf32>
          {total("%second", "%y", kind, everyone)}
          return {results} {":" * bool(results)} {kinds} }}
        """

    functions = (
        program("a", "negate %x", "%second, %all", f"{kind}, tensor<9xf32>")
        + program("b", "add %x, %first", "%first", kind)
        + program("c", "abs %x", "", "")
    )
    x = np.random.default_rng(1).integers(-50, 50, (6, 3)).astype(np.float32)
    first = x.sum(0)
    y = np.stack([-x[0], x[1] + first, x[2] + first, abs(x[3]), abs(x[4]), -x[5]])
    expected = [y.sum(0), y[::2].ravel(), first, first, y.sum(0), y[1::2].ravel()]
    programs = "[[@a, @b], [@b, @c], [@c, @a]]"
    return in_parallel("programs_that_meet", programs, functions, x, expected)


def cases():
    return [
        strategies(),
        uneven_groups(),
        dimensions(),
        variadic(),
        element_types("signed_types", ["i1", *INTEGERS[:4]]),
        element_types("unsigned_types", INTEGERS[4:]),
        element_types("float_types", ["f16", "bf16", "f32", "f64"]),
        reducers(),
        dynamic_roots(),
        sized("large", [70_001], [4, 17_003]),
        sized("empty", [0], [4, 0]),
        loops(),
        ring(),
        channels(),
        only_tokens(),
        older_spelling(),
        programs_that_swap(),
        programs_that_meet(),
    ]
