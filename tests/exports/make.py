"""Rewrites the programs in this folder, with jax 0.10.2. The tests themselves need no jax."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
from jax import export, lax
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec


def mixed(x, y):
    _, sums = lax.scan(lambda total, row: (total + row, total), jnp.zeros(2), x[1:])
    return sums / y.shape[0], x[: y.shape[0]] * y, jnp.concatenate([x, y]).ravel()[::3]


def mean(x):
    return jnp.tanh(x.reshape(-1, 4)).mean(0)


def write(function, shapes, constraints=(), sharding=None, platforms=("cpu",)):
    scope = export.SymbolicScope(constraints)
    shapes = [export.symbolic_shape(shape, scope=scope) for shape in shapes]
    arguments = [jax.ShapeDtypeStruct(shape, "float32", sharding=sharding) for shape in shapes]
    text = export.export(jax.jit(function), platforms=platforms)(*arguments).mlir_module()
    text = re.sub(r'"[^"]*make\.py"', '"make.py"', text)
    Path(__file__).with_name(f"{function.__name__}.mlir").write_text(text, encoding="utf-8")


write(mixed, ["2*a + 1, 2", "b, 2"], ["a >= b"], platforms=("cpu", "cuda"))
mesh = AbstractMesh((2,), ("data",), (AxisType.Auto,))
write(mean, ["2*b, 2, 4"], sharding=NamedSharding(mesh, PartitionSpec("data")))
