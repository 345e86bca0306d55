"""Random programs that are manual along one axis, against NumPy on a list of instances."""

import random

import numpy as np
import pytest

import meshloom as ml

P = ml.passes
STAGES = P.PropagateSharding, P.LowerGlobalViewToLocalView, P.LegalizeRedistribute, P.LowerDistIR
OVER = "over=@m[x]"
# Each step takes a square %v to a square %w, in every instance.
STEPS = {
    "%w = transpose(%v, perm=[1, 0])": lambda vs: [v.T for v in vs],
    "%w = matmul(%v, %v)": lambda vs: [v @ v for v in vs],
    "%w = reverse(%v, dims=[0])": lambda vs: [v[::-1] for v in vs],
    "%t = reduce_max(%v, dims=[0]) %w = sub(%v, %t)": lambda vs: [v - v.max(0) for v in vs],
    f"%w = manual.allreduce(%v, {OVER})": lambda vs: [sum(vs)] * 2,
    f"%w = manual.permute(%v, {OVER}, sources=[0, 1], targets=[1, 0])": lambda vs: vs[::-1],
    f"%t = manual.allgather(%v, {OVER}, dim=0) %w = slice(%t, start=[1, 0], shape=[N, N])": (
        lambda vs: [np.concatenate(vs)[1 : len(vs[0]) + 1]] * 2
    ),
    "%w = repeat(%v, count=2) { (%c: i32[N, N]) %d = matmul(%c, %c) %e = add(%d, %c) return %e }": (
        lambda vs: [(u := v @ v + v) @ u + u for v in vs]
    ),
}


def layout(rng, manual="", free=("y", "z")):
    dims = [[manual] if manual else [], []]
    for axis in rng.sample(free, len(free)):
        rng.choice([*dims, []]).append(axis)
    spelled = [", ".join(dim + ["?"] * (rng.random() < 0.4)) for dim in dims]
    return "@m[" + ", ".join(f"({dim})" if dim else "_" for dim in spelled) + "]"


@pytest.mark.parametrize("seed", range(40))
def test_every_stage_gives_the_answer(seed):
    rng = random.Random(seed)
    n = rng.choice([1, 5, 6, 12])
    x = np.random.default_rng(seed).integers(-2, 3, (2 * n, n), np.int32)
    body, instances = "", np.split(x, 2)
    for i, (step, meaning) in enumerate(rng.choices(list(STEPS.items()), k=5)):
        body += step.replace("%v", f"%v{i}").replace("%t", f"%t{i}").replace("%w", f"%w{i}")
        wish = layout(rng) if rng.random() < 0.5 else "@m[?, ?]"
        body += f"\n%v{i + 1} = annotate_sharding(%w{i}) : i32[N, N] on {wish}\n"
        instances = meaning(instances)
    whole = f"i32[{2 * n}, N]"
    enters, leaves = (layout(rng, "x", ("y", "z") * (n % 6 == 0)) for _ in range(2))
    text = f"""mesh @m = [y=2, x=2, z=3]
      func @main(%p: {whole} on {layout(rng, free=("x", "y", "z"))}) {{
        %a = annotate_sharding(%p) : {whole} on {enters}
        %b = local(%a, {OVER}) : {whole} on {leaves} {{ (%v0: i32[N, N]) {body} return %v5 }}
        return %b
      }}"""
    module = ml.parse(text.replace("N", str(n)))
    for stage in (P.Canonicalize, *STAGES):
        module = ml.parse(str(stage()(module)))
        got = np.asarray(ml.compile(module, "interp")(x)[0])
        np.testing.assert_array_equal(got, np.concatenate(instances))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%w = manual.allreduce(%v, over=@m[y])", r"\[y\] are not manual here"),
        ("%w = local(%v, over=@m[x]) : f32[2] { (%u: f32[2]) return %u }", "x is manual already"),
        (
            "%w = local(%v) : f32[2] { (%u: f32[2]) "
            f"%t = manual.allreduce(%u, {OVER}) return %t }}",
            "belongs in partly",
        ),
    ],
)
def test_mistakes_are_located(body, message):
    text = f"""mesh @m = [x=2, y=2] func @main(%a: f32[4] on @m[x]) {{
      %b = local(%a, {OVER}) : f32[4] on @m[x] {{ (%v: f32[2])
        {body}
        return %w }} return %b }}"""
    with pytest.raises(ml.Error, match=rf"^p.loom:3:\d+: .*{message}"):
        ml.parse(text, "p.loom")
