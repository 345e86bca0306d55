"""A step of GPT-2 on ONNX Runtime, from its fused transformer ops, with caches bound in place."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
import onnxruntime
from gpt2_step import Step
from harness import Call
from onnx import helper, numpy_helper

CONTRIB = "com.microsoft"


def build(step: Step, inputs: dict[str, np.ndarray], outputs: dict[str, np.ndarray]) -> bytes:
    c, nodes = step.config, []

    def op(kind: str, *operands: str, results: list[str] | None = None, **attributes: Any) -> str:
        results = results or [f"v{len(nodes)}"]
        nodes.append(helper.make_node(kind, operands, results, **attributes))
        return results[0]

    def add_and_norm(x: str, y: str, name: str, *bias: str) -> tuple[str, str]:
        """The norm of x + y + bias, and that sum."""
        operands = (x, y, f"{name}.weight", f"{name}.bias", *bias)
        results = [name, "", "", f"{name}.sum"]
        op("SkipLayerNormalization", *operands, results=results, domain=CONTRIB, epsilon=c.epsilon)
        return name, results[-1]

    def attend(x: str, h: str) -> str:
        qkv = op("Add", op("MatMul", x, f"{h}.attn.c_attn.weight"), f"{h}.attn.c_attn.bias")
        mixed = op(
            "GroupQueryAttention",
            *(qkv, "", "", f"{h}.keys", f"{h}.values", "last_position", "length"),
            results=[f"{h}.mixed", f"new.{h}.keys", f"new.{h}.values"],
            domain=CONTRIB,
            num_heads=c.heads,
            kv_num_heads=c.heads,
        )
        return op("MatMul", mixed, f"{h}.attn.c_proj.weight")

    x, y, bias = op("Gather", "wte.weight", "tokens"), op("Gather", "wpe.weight", "positions"), []
    for h in (f"h.{layer}" for layer in range(c.layers)):
        normed, x = add_and_norm(x, y, f"{h}.ln_1", *bias)
        normed, x = add_and_norm(x, attend(normed, h), f"{h}.ln_2", f"{h}.attn.c_proj.bias")
        hidden = op("MatMul", normed, f"{h}.mlp.c_fc.weight")
        hidden = op("FastGelu", hidden, f"{h}.mlp.c_fc.bias", domain=CONTRIB)
        y, bias = op("MatMul", hidden, f"{h}.mlp.c_proj.weight"), [f"{h}.mlp.c_proj.bias"]
    last = op("Gather", add_and_norm(x, y, "ln_f", *bias)[0], "minus_one", axis=1)
    op("MatMul", last, "head", results=["logits"])

    def describe(arrays: dict[str, np.ndarray]) -> list[Any]:
        return [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in arrays.items()
        ]

    constants = step.weights | {"head": step.weights["wte.weight"].T, "minus_one": np.array(-1)}
    tensors = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "gpt2", describe(inputs), describe(outputs), tensors)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(CONTRIB, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


def on_onnx_runtime(step: Step) -> Call:
    positions = step.position + np.arange(len(step.tokens), dtype=np.int32)
    caches = {n: a[None].copy() for n, a in zip(step.config.caches, step.caches, strict=True)}
    inputs = caches | {
        "tokens": step.tokens[None],
        "positions": positions[None],
        "last_position": positions[-1:],
        "length": np.array(positions[-1] + 1),
    }
    logits = np.empty((1, len(step.weights["wte.weight"])), np.float32)
    outputs = {"logits": logits} | {f"new.{name}": cache for name, cache in caches.items()}

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    model = build(step, inputs, outputs)
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    binding = session.io_binding()
    for bind, arrays in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
        for name, array in arrays.items():
            bind(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    results = [logits, *(cache[0] for cache in caches.values())]

    def call(_bound: object = inputs) -> list[np.ndarray]:  # the binding holds only addresses
        session.run_with_iobinding(binding)
        return results

    return call
