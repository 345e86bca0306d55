"""meshloom runs a tensor program on a mesh of devices, from a few sharding annotations."""

from . import passes, tir
from ._builder import Builder
from ._dim import Dim
from ._executable import Executable, ShardedTensor, compile
from ._extend import register_extern, register_op
from ._ffi import Error, InternalError
from ._module import Module, load, parse, structural_equal
from ._plugins import load_plugin
from ._types import Mesh, Sharding, Type
from ._value import Value

__version__ = "0.1.0"

__all__ = [
    "Builder",
    "Dim",
    "Error",
    "Executable",
    "InternalError",
    "Mesh",
    "Module",
    "ShardedTensor",
    "Sharding",
    "Type",
    "Value",
    "compile",
    "load",
    "load_plugin",
    "parse",
    "passes",
    "register_extern",
    "register_op",
    "structural_equal",
    "tir",
]
