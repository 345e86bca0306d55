"""A bar chart of speed-ups, as SVG that depends on nothing but its figures."""

import math
from collections.abc import Sequence

LEFT, WIDTH, TOP, ROW = 140, 440, 30, 20
BAR, LIMIT, INK = "#3b6ea5", "#d5dde6", "#333"


def bar_chart(title: str, bars: Sequence[tuple[str, float, float]]) -> str:
    """Each bar is a name, a speed-up and its limit. A limit may run off the scale."""
    most = math.ceil(1.2 * max(1, *(value for _, value, _ in bars)))
    bottom = TOP + ROW * len(bars)

    def x_of(value: float) -> int:
        return LEFT + round(WIDTH * min(value / most, 1))

    def text(x: int, y: int, words: str, anchor: str) -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{INK}">{words}</text>'

    def bar(y: int, value: float, colour: str) -> str:
        return (
            f'<rect x="{LEFT}" y="{y}" width="{x_of(value) - LEFT}" height="14" fill="{colour}"/>'
        )

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + WIDTH + 50}" '
        f'height="{bottom + 24}" font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(LEFT, 18, title, "start"),
    ]
    for row, (name, value, limit) in enumerate(bars):
        y = TOP + ROW * row
        parts += [text(LEFT - 8, y + 11, name, "end"), bar(y, limit, LIMIT), bar(y, value, BAR)]
        parts += [text(LEFT + WIDTH + 40, y + 11, f"{value:.2f}", "end")]
    parts += [f'<path d="M{x_of(1)} {TOP - 4}V{bottom}" stroke="{INK}" stroke-dasharray="3"/>']
    ticks = range(0, most + 1, math.ceil(most / 8))
    parts += [text(x_of(tick), bottom + 14, f"{tick}x", "middle") for tick in ticks]
    return "\n".join([*parts, "</svg>\n"])
