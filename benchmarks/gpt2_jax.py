"""A step of GPT-2 in JAX, with unrolled layers and donated caches."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from gpt2_step import Step
from harness import Call
from jax import Array, lax


def lower(step: Step) -> jax.stages.Lowered:
    """The program, whose parameters are in the order of `step.arguments`."""
    c, n = step.config, len(step.tokens)

    def forward(
        tokens: Array, position: Array, caches: list[Array], *weights: Array
    ) -> list[Array]:
        w = dict(zip(step.weights, weights, strict=True))
        positions = position + jnp.arange(n)

        def linear(x: Array, name: str) -> Array:
            return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

        def norm(x: Array, name: str) -> Array:
            centred = x - x.mean(-1, keepdims=True)
            scale = lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + c.epsilon)
            return centred * scale * w[f"{name}.weight"] + w[f"{name}.bias"]

        def attend(x: Array, layer: int) -> Array:
            parts = jnp.split(linear(x, f"h.{layer}.attn.c_attn"), 3, axis=-1)
            q, k, v = (part.reshape(n, c.heads, -1).swapaxes(0, 1) for part in parts)
            for index, new in ((2 * layer, k), (2 * layer + 1, v)):
                caches[index] = lax.dynamic_update_slice(caches[index], new, (0, position, 0))
            if step.is_prefill:
                visible = jnp.tril(jnp.ones((n, n), bool))
            else:
                k, v = caches[2 * layer : 2 * layer + 2]
                visible = jnp.arange(k.shape[1]) <= positions[:, None]
            scores = jnp.einsum("hqd,hkd->hqk", q, k) * c.head_width**-0.5
            mixed = jax.nn.softmax(jnp.where(visible, scores, -jnp.inf)) @ v
            return linear(mixed.swapaxes(0, 1).reshape(n, -1), f"h.{layer}.attn.c_proj")

        x = w["wte.weight"][tokens] + w["wpe.weight"][positions]
        for layer in range(c.layers):
            x += attend(norm(x, f"h.{layer}.ln_1"), layer)
            hidden = jax.nn.gelu(linear(norm(x, f"h.{layer}.ln_2"), f"h.{layer}.mlp.c_fc"))
            x += linear(hidden, f"h.{layer}.mlp.c_proj")
        return [jnp.einsum("nd,vd->nv", norm(x[-1:], "ln_f"), w["wte.weight"]), *caches]

    jitted = jax.jit(forward, donate_argnums=2)
    return jitted.lower(step.tokens, step.position, step.caches, *step.weights.values())


def on_xla(step: Step) -> Call:
    compiled = lower(step).compile()
    tokens, position, *weights = jax.device_put(
        [step.tokens, step.position, *step.weights.values()]
    )
    caches = [jnp.array(cache) for cache in step.caches]

    def call() -> list[Array]:
        logits, *caches[:] = compiled(tokens, position, caches, *weights)
        return [logits.block_until_ready(), *caches]

    return call
