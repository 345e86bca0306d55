"""Small programs that each of four devices runs, for the tests of the passes on collectives."""

import re
import warnings

import numpy as np

import meshloom as ml

P = ml.passes
ALL = "over=@m[(x, y)]"
RING = f"{ALL}, sources=[0, 1, 2, 3], targets=[1, 2, 3, 0]"
X = np.arange(1, 17, dtype=np.float32).reshape(4, 4)  # a row for each device


def device_code(body, more=""):
    """`body`, which starts on line 10, makes %out from the device's %a and its %rank.

    The i32 scalar %same is an argument that all share, and %own one that each has for itself.
    """
    return ml.parse(
        f"""mesh @m = [x=2, y=2]
        func @main(%p: f32[16] on @m[(x, y)], %q: i32[] on @m[], %s: i32[4] on @m[(x, y)]) {{
          %result = local(%p, %q, %s) : f32[16] on @m[(x, y)] {{
            (%a: f32[4], %same: i32[], %own_row: i32[1])
            %own = reshape(%own_row, shape=[])
            %ranks = iota(dtype=i32, shape=[4], dim=0)
            %rank_row = slice(%ranks, start=[rank], shape=[1])
            %rank = reshape(%rank_row, shape=[])
            %zero = constant(value=i32(0)) %two = constant(value=i32(2))
            {body}
            return %out
          }}
          return %result
        }}
        {more}""",
        "p.loom",
    )


def branches(index, *bodies, given="%a", result="%out"):
    """A `case`. Each body sees `given` as %v, and makes %w unless there is no `result`."""
    returned = "%w" if result else ""
    regions = " ".join(f"{{ (%i: i32[], %v: f32[4]) {body} return {returned} }}" for body in bodies)
    return f"{result}{' = ' if result else ''}case({index}, {given}) {regions}"


def counted(limit, body, given="%a", result="%out"):
    """A `while` whose %k counts up to `limit`. The body makes %n from %c, and sees the rank %r."""
    params = "(%c: f32[4], %k: i32[], %limit: i32[], %r: i32[])"
    return f"""{result}, {result}_trips = while({given}, %zero, {limit}, %rank)
        {{ {params} %go = lt(%k, %limit) return %go }}
        {{ {params} {body} %one = constant(value=i32(1)) %j = add(%k, %one) return %n, %j }}"""


def pair(source, target, channel=1):
    return f"{ALL}, sources=[{source}], targets=[{target}], channel={channel}"


def lowered(module, last):
    """The module after the default pipeline's pass of that name."""
    pipeline = P.default_pipeline()
    return P.Sequential(list(pipeline)[: pipeline.names.index(last) + 1])(module)


def kernels_beside(text):
    """For each collective that has a result, the kernels that lie between it and its wait."""
    counts = []
    for start in re.finditer(r"(%\S+) = ccl\.(?!wait)", text):
        between, wait, _ = text[start.end() :].partition(f"ccl.wait({start[1]})")
        counts.append(between.count("call_tir(") if wait and "return" not in between else 0)
    return counts


def run(module, same=0, own=(0, 0, 0, 0), target="cpu", **options):
    """The devices' results as rows. A warning is an error."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", ml.CompileWarning)
        exe = ml.compile(module, target, **options)
    (out,) = exe(X.ravel(), np.array(same, np.int32), np.array(own, np.int32))
    return np.asarray(out).reshape(4, 4)
