"""Figures of effect sizes: the forest plot of subgroups, and the tree."""

import math
import textwrap
from collections.abc import Sequence

from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from tramscan.report.canvas import BAND, MUTED, QUIET, RULE, WIDTH, styled
from tramscan.report.plots import color_of
from tramscan.report.summary import Outcome
from tramscan.report.wording import (
    Row,
    clip,
    condition,
    count,
    effect,
    has_interval,
    number,
    p_clause,
)

LINE_HEIGHT = 0.23  # inches
DRAWN_DEPTH = 3
DRAWN_CONTRASTS = 3
WIDEST_LOG_RATIO = math.log(1000)


def draw_forest(findings: Outcome, blocks: Sequence[tuple[Row, list[Row]]]) -> Figure:
    """Draw the odds ratios of subgroups; a block is a row of the scan with its subgroups."""
    lines = 1 + sum(len(groups) + 1.3 for _, groups in blocks)
    height = LINE_HEIGHT * lines + 0.55
    overall = {
        row["term"]: math.log(row["odds_ratio"]) for row in findings.overall if row["odds_ratio"]
    }
    with styled():
        figure = Figure(figsize=(WIDTH, height))
        axes = figure.add_axes((0.38, 0.5 / height, 0.39, 1 - 0.55 / height), ylim=(lines, 0))

        def write(x: float, y: float, text: str, **style: str) -> None:
            share = (0.5 + LINE_HEIGHT * (lines - y)) / height
            figure.text(x, share, text, style, va="center")

        write(0.36, 0.4, "rows", ha="right", color=MUTED)
        write(0.79, 0.4, "odds ratio (95% interval)", color=MUTED)
        intervals, centres, colors, averages = [], [], [], []
        y = 0.3
        for row, groups in blocks:
            y += 1.3
            title = clip(row["candidate"], 34)
            if findings.several_columns:
                title = f"{clip(row['candidate'], 22)}: {clip(findings.arm(row['column']), 20)}"
            write(0.012, y, title, weight="bold")
            if (average := overall.get(row["column"])) is not None:
                averages.append([(average, y + 0.4), (average, y + len(groups) + 0.6)])
            for group in groups:
                y += 1
                write(0.03, y, clip(condition(group["group"]), 30))
                write(0.36, y, count(group["n"]), ha="right", color=MUTED)
                write(0.79, y, clip(effect(group), 28))
                if has_interval(group):
                    intervals.append(
                        [(math.log(group[f"odds_ratio_{end}"]), y) for end in ("low", "high")]
                    )
                    centres.append((math.log(group["odds_ratio"]), y))
                    colors.append(color_of(findings, row))
        axes.axvline(0, color=RULE, linewidth=1, zorder=0)
        axes.add_collection(LineCollection(averages, colors=MUTED, linewidths=0.9, linestyles=":"))
        axes.add_collection(LineCollection(intervals, colors=colors, linewidths=1.5))
        axes.scatter([x for x, _ in centres], [y for _, y in centres], s=22, c=colors, marker="s")
        ends = [0.0, *(x for segment in (*intervals, *averages) for x, _ in segment)]
        low, high = max(min(ends), -WIDEST_LOG_RATIO), min(max(ends), WIDEST_LOG_RATIO)
        pad = 0.04 * (high - low) or 1.0
        ticks = _ratio_ticks(low - pad, high + pad)
        axes.set_xticks([math.log(tick) for tick in ticks], [f"{tick:g}" for tick in ticks])
        axes.set(xlim=(low - pad, high + pad), yticks=[])
        axes.spines["left"].set_visible(False)
        write(0.575, lines + 1.6, "odds ratio of a higher outcome", ha="center", color=MUTED)
    return figure


def _ratio_ticks(low: float, high: float) -> list[float]:
    """Give round odds ratios between two logarithms."""
    if high - low < 2:
        ticks = list(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(math.exp(low), math.exp(high)))
    else:
        steps = (1, 2, 5) if high - low < 6 else (1,)
        ticks = [step * 10.0**power for power in range(-3, 4) for step in steps]
    return [tick for tick in ticks if math.exp(low) <= tick <= math.exp(high)]


def draw_tree(findings: Outcome) -> Figure:
    """Draw the tree's first levels from left to right, with a box for each node."""
    nodes = {node: rows for node, rows in findings.tree.items() if rows[0]["depth"] <= DRAWN_DEPTH}
    tips = [node for node in nodes if 2 * node not in nodes]
    across = 1 + max(rows[0]["depth"] for rows in nodes.values())
    width = 26 if across > 3 else 35  # characters
    titles = {
        node: textwrap.wrap(clip(condition(rows[0]["condition"]), 2 * width + 10), width)
        for node, rows in nodes.items()
    }
    texts = {node: _node_lines(findings, rows, width) for node, rows in nodes.items()}
    line = 0.165
    box = line * (0.9 + max(len(titles[node]) + len(texts[node]) for node in nodes))
    step, column = box + 0.12, WIDTH / max(across, 3)
    gap = 0.26

    def middle(node: int) -> float:
        if node in tips:
            return step * (tips.index(node) + 0.5)
        return (middle(2 * node) + middle(2 * node + 1)) / 2

    with styled():
        figure = Figure(figsize=(WIDTH, step * len(tips)))
        axes = figure.add_axes((0, 0, 1, 1), xlim=(-0.05, WIDTH), ylim=(step * len(tips), 0))
        axes.set_axis_off()
        edges = []
        for node, rows in nodes.items():
            x, y, leaf = column * rows[0]["depth"], middle(node), rows[0]["leaf"]
            top = y - box / 2
            colors = (BAND, QUIET) if leaf else ("white", RULE)
            axes.add_patch(
                Rectangle((x, top), column - gap, box, facecolor=colors[0], edgecolor=colors[1])
            )
            for place, text in enumerate(titles[node] + texts[node]):
                weight = "bold" if place < len(titles[node]) else "normal"
                axes.text(x + 0.08, top + line * (place + 1.2), text, weight=weight, size=8)
            if node > 1:
                start, bend = middle(node // 2), x - gap / 2
                edges.append([(x - gap, start), (bend, start), (bend, y), (x, y)])
        axes.add_collection(LineCollection(edges, colors=MUTED, linewidths=0.9))
    return figure


def _node_lines(findings: Outcome, rows: list[Row], width: int) -> list[str]:
    first = rows[0]
    lines = [count(first["n"], "row")]
    if not first["leaf"]:
        lines[0] += f"; split {p_clause(first['p_adjusted'])}"
    if len(rows) == 1:
        lines.append(f"OR {effect(first)}")
    else:
        shown = rows[:DRAWN_CONTRASTS]
        lines += [
            f"{clip(findings.arm(row['column']), width - 8)}: OR {number(row['odds_ratio'])}"
            for row in shown
        ]
    return lines
