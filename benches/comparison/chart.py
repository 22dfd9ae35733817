"""Draws speed over stock as bars: each in-memory case, then each suite's mean."""

import math
from collections.abc import Sequence
from html import escape

from .suites import DUCKDB, OURS, POLARS
from .summary import Section

# Told apart with any kind of colour vision.
COLOURS = {OURS: "#0072b2", DUCKDB: "#e69f00", POLARS: "#999999"}

WIDTH, LEFT, RIGHT, TOP = 720, 270, 50, 52
BAR, GAP = 10, 9

# A label, whether it is a suite's, and each engine's speed.
Group = tuple[str, bool, dict[str, float]]


def svg(sections: Sequence[Section]) -> str:
    groups = _groups(sections)
    fastest = max((s for *_, speeds in groups for s in speeds.values()), default=1)
    unit = (WIDTH - LEFT - RIGHT) / max(fastest, 1)

    bars = []
    y = TOP
    for label, is_suite, speeds in groups:
        style = 'text-anchor="end"' + (' font-weight="bold"' if is_suite else "")
        bars.append(_text(LEFT - 8, y + len(speeds) * BAR / 2 + 4, label, style))
        for engine, speed in speeds.items():
            bars.append(_bar(LEFT, y, speed * unit, engine))
            end = LEFT + speed * unit + 4
            bars.append(_text(end, y + BAR - 2, f"{speed:.2f}", 'font-size="9"'))
            y += BAR
        y += GAP

    axis = []
    step = math.ceil(fastest / 8)
    for tick in sorted({1, *range(step, int(fastest) + 1, step)}):
        x, colour = LEFT + tick * unit, "#333" if tick == 1 else "#ddd"
        axis.append(f'<path d="M{x:.1f} {TOP - 6}V{y}" stroke="{colour}"/>')
        axis.append(_text(x, y + 14, f"{tick}x", 'text-anchor="middle"'))

    title = "Speed over stock DataFusion (1x); longer is faster. Bold rows are geometric means."
    legend = [_text(12, 18, title)]
    for index, engine in enumerate(COLOURS):
        x = LEFT + 90 * index
        legend += [_bar(x, 28, 14, engine), _text(x + 19, 37, engine)]

    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 24}"'
        ' font-family="sans-serif" font-size="12" fill="#222">'
    )
    background = '<rect width="100%" height="100%" fill="#fff"/>'
    return "\n".join([opening, background, *legend, *axis, *bars, "</svg>\n"])


def _groups(sections: Sequence[Section]) -> list[Group]:
    groups: list[Group] = []
    for section in sections:
        for result in section.counted if section.suite.in_memory else []:
            speeds = {e: s for e in COLOURS if (s := result.measurement.speed(e))}
            groups.append((result.title, False, speeds))
        if means := {e: s for e in COLOURS if (s := section.mean_speed(e))}:
            groups.append((section.title, True, means))
    return groups


def _bar(x: float, y: float, width: float, engine: str) -> str:
    size = f'width="{width:.1f}" height="{BAR - 1}"'
    return f'<rect x="{x}" y="{y}" {size} fill="{COLOURS[engine]}"/>'


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(text)}</text>'
