"""Times single kernels on one device that has every core, in turns with XLA:CPU and Eigen.

meshloom and XLA get the same StableHLO, and results are checked against XLA's. A matmul is timed
with its weight B placed, so that a packed copy is kept, and with both operands fresh.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from harness import Call, build_native, choose, make_parser, print_table, time_in_turns
from jax import Array
from limits import measure_limits
from models import layer_norm

import meshloom as ml


def aligned(array: np.ndarray) -> np.ndarray:
    """A copy that starts on a cache line, as placed arrays do and NumPy's need not."""
    memory = np.empty(array.nbytes + 64, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, memory, -memory.ctypes.data % 64)
    copy[...] = array
    return copy


def draw(*shapes: tuple[int, ...]) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


@dataclass(frozen=True)
class Matmul:
    m: int
    k: int
    n: int
    batch: int = 1
    transposed: Literal["", "A", "B"] = ""
    kind: Literal["f32", "bf16", "int8"] = "f32"  # int8 is B alone, with a scale for each column

    def __str__(self) -> str:
        batch = f"{self.batch} of " * (self.batch > 1)
        transposed = f", {self.transposed} transposed" * bool(self.transposed)
        return f"matmul {self.kind} {batch}{self.m}x{self.k}x{self.n}{transposed}"

    def operands(self) -> list[np.ndarray]:
        batch = (self.batch,) * (self.batch > 1)
        a, b, scale = draw(
            batch + ((self.k, self.m) if self.transposed == "A" else (self.m, self.k)),
            batch + ((self.n, self.k) if self.transposed == "B" else (self.k, self.n)),
            (self.n,),
        )
        if self.kind == "int8":
            return [a, (b * 32).clip(-127, 127).astype(np.int8), scale]
        return [a, b] if self.kind == "f32" else [a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)]

    def product(self, a: Array, b: Array, scale: Array | None = None) -> Array:
        a = a.mT if self.transposed == "A" else a
        b = b.mT if self.transposed == "B" else b
        if scale is not None:
            b = b.astype(jnp.float32) * scale
        return jnp.matmul(a, b, preferred_element_type=jnp.float32)

    def on_eigen(self, a: np.ndarray, b: np.ndarray) -> Call:
        flags = ("-std=c++20", "-DNDEBUG", "-fopenmp", "-shared", "-fPIC")
        matmul = ctypes.CDLL(build_native("eigen_matmul.cc", *flags)).matmul
        matmul.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_int64] * 6
        c = aligned(np.zeros((*a.shape[:-2], self.m, self.n), np.float32))
        sizes = (self.batch, self.m, self.k, self.n, self.transposed == "A", self.transposed == "B")

        def call() -> list[np.ndarray]:
            matmul(a.ctypes.data, b.ctypes.data, c.ctypes.data, *sizes)
            return [c]

        return call


def causal_attention(q: Array, k: Array, v: Array) -> Array:
    scores = jnp.einsum("hqd,hkd->hqk", q, k) * q.shape[-1] ** -0.5
    visible = jnp.tril(jnp.ones(scores.shape[1:], bool))
    return jnp.einsum("hqk,hkd->hqd", jax.nn.softmax(jnp.where(visible, scores, -jnp.inf)), v)


MATMULS = {
    str(case): case
    for case in (
        Matmul(1024, 1024, 1024),
        Matmul(2048, 2048, 2048),
        Matmul(1001, 1003, 1005),
        Matmul(1024, 1024, 1024, transposed="A"),
        Matmul(1024, 1024, 1024, transposed="B"),
        Matmul(512, 768, 768),
        Matmul(128, 768, 3072),
        Matmul(512, 64, 512, batch=12),
        Matmul(64, 64, 64, batch=256),
        Matmul(8, 2048, 2048),
        Matmul(4096, 1024, 16),
        Matmul(64, 16384, 64),
        Matmul(1, 768, 3072),
        Matmul(1, 768, 50257),
        Matmul(1, 768, 50257, transposed="B"),
        Matmul(1024, 1024, 1024, kind="bf16"),
        Matmul(1, 4096, 4096, kind="bf16"),
        Matmul(1024, 1024, 1024, kind="int8"),
        Matmul(1, 4096, 4096, kind="int8"),
    )
}
# A function, then the shapes of its arguments.
OTHERS = {
    **{
        f"attention 12x{n}x64": (causal_attention, *[(12, n, 64)] * 3)
        for n in (512, 1024, 2048, 4096)
    },
    "softmax 1536x128": (jax.nn.softmax, (1536, 128)),
    "softmax 4096x1024": (jax.nn.softmax, (4096, 1024)),
    "layer norm 512x768": (
        lambda x, gain, bias: layer_norm(x, {"gain": gain, "bias": bias}),
        *((512, 768), (768,), (768,)),
    ),
    "bias and GELU 512x3072": (lambda x, bias: jax.nn.gelu(x + bias), (512, 3072), (3072,)),
    "transpose 4096x4096": (jnp.transpose, (4096, 4096)),
}


def compile_both(
    function: Callable[..., Array], arrays: Sequence[np.ndarray]
) -> tuple[ml.Executable, Call, int]:
    """meshloom's executable, a call of XLA's on placed arguments, and XLA's temporary bytes."""
    lowered = jax.jit(function).lower(*arrays)
    compiled, placed = lowered.compile(), jax.device_put(arrays)
    return (
        ml.compile(ml.parse(lowered.as_text())),
        lambda: [compiled(*placed).block_until_ready()],
        compiled.memory_analysis().temp_size_in_bytes,
    )


def time_matmul(name: str, rounds: int) -> list[float]:
    """GFLOP/s with B placed, with B fresh, of XLA and, for f32, of Eigen."""
    case = MATMULS[name]
    arrays = list(map(aligned, case.operands()))
    exe, xla, _ = compile_both(case.product, arrays)
    weights = exe.place(*arrays)[1:]
    calls = {"placed": lambda: exe(arrays[0], *weights), "fresh": lambda: exe(*arrays), "XLA": xla}
    if case.kind == "f32":
        calls["Eigen"] = case.on_eigen(*arrays)
    seconds = time_in_turns(name, calls, [np.array(xla()[0])], rounds)
    return [2e-9 * case.batch * case.m * case.k * case.n / s for s in seconds.values()]


def time_other(name: str, rounds: int) -> list[str | float]:
    function, *shapes = OTHERS[name]
    arrays = list(map(aligned, draw(*shapes)))
    exe, xla, xla_bytes = compile_both(function, arrays)
    report = exe.report()
    # No operand here is a weight, so whatever is packed must be packed anew, and is temporary.
    packed = report["packed_bytes_per_device"]
    arguments = arrays if packed else exe.place(*arrays)
    calls = {"meshloom": lambda: exe(*arguments), "XLA": xla}
    ours, theirs = time_in_turns(name, calls, [np.array(xla()[0])], rounds).values()
    sizes = ((report["temporary_bytes_per_device"] + packed) / 2**20, xla_bytes / 2**20)
    return [name, f"{ours * 1e3:.3f}", f"{theirs * 1e3:.3f}", theirs / ours, *sizes]


def main() -> None:
    parser = make_parser(__doc__, rounds=9)
    parser.add_argument("names", nargs="*", help="parts of the names of cases; default: all")
    options = parser.parse_args()
    names = choose(parser, options.names, [*MATMULS, *OTHERS])
    jax.config.update("jax_platforms", "cpu")

    before = measure_limits()
    rates = {name: time_matmul(name, options.rounds) for name in names if name in MATMULS}
    peak = max(before.flops, measure_limits().flops) / 1e9
    print(f"jax {jax.__version__}; FMA peak {peak:.0f} GFLOP/s\n")
    print_table(
        (
            "MxKxN",
            "Placed, of peak",
            "Fresh, of peak",
            "Placed, GFLOP/s",
            "Fresh",
            "XLA:CPU",
            "Eigen",
        ),
        [(name, f"{r[0] / peak:.0%}", f"{r[1] / peak:.0%}", *r) for name, r in rates.items()],
    )
    print_table(
        ("Kernel", "meshloom, ms", "XLA:CPU, ms", "Speed-up", "Temporary, MiB", "XLA's, MiB"),
        [time_other(name, options.rounds) for name in names if name in OTHERS],
    )


if __name__ == "__main__":
    main()
