"""Turn the figures of a race into a Markdown table with floors and goals, and into a chart.

    python benchmarks/race.py FOLDER --json race.json
    python benchmarks/report.py FOLDER race.json docs/speed.svg

A workload's floor is the sum of those that `webnn profile` gives for its calls, on this machine as it is now.
"""

import argparse
import json
import statistics
from html import escape
from pathlib import Path

import models
import numpy as np
from engines import Arrays
from workloads import RACE

import webnn
from webnn.tools.profile import profile

GOALS = dict(zip(RACE, [2.6, 1.45, 1.3, 2.1, 1.8, 2.8, 2.0, 1.85, 1.45, 1.45, 2.2, 2.8, 3.3], strict=True))
"""Against ONNX Runtime. Their geometric mean is 2."""

BARS = {"webnn": ("webnn", "#1f6feb"), "openvino": ("OpenVINO", "#9aa4b1")}
LEFT, UNIT, TOP, ROW = 150, 140, 64, 30


def floor_ms(folder: Path, name: str, threads: int) -> float:
    model = webnn.load(models.ensure(folder, RACE[name].model), webnn.create_context(threads=threads))
    floors = []

    def run(feeds: Arrays) -> Arrays:
        floors.append(profile(model, feeds, runs=1).floor)
        return model.run(feeds)

    RACE[name].make_job(np.random.default_rng(0))(run)
    return 1000 * sum(floors)


def chart(times: dict[str, dict[str, float]]) -> str:
    speeds = {
        name: {engine: row["ort"] / row[engine] for engine in BARS if engine in row} for name, row in times.items()
    }
    mean = statistics.geometric_mean(row["webnn"] for row in speeds.values())
    width, bottom = LEFT + round(UNIT * max(row["webnn"] for row in speeds.values())) + 60, TOP + ROW * len(speeds)

    def text(x: float, y: float, words: str, style: str = "") -> str:
        return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'

    parts = [
        f'<rect width="{width}" height="{bottom + 28}" fill="#fff"/>',
        text(12, 22, f"Speed against ONNX Runtime: {mean:.2f}x on average", 'font-size="15" font-weight="600"'),
    ]
    for number, (title, colour) in enumerate(BARS.values()):
        parts.append(f'<rect x="{LEFT + 90 * number}" y="36" width="10" height="10" fill="{colour}"/>')
        parts.append(text(LEFT + 90 * number + 15, 45, title))
    for number, (name, row) in enumerate(speeds.items()):
        y = TOP + ROW * number
        parts.append(text(LEFT - 8, y + 14, name, 'text-anchor="end"'))
        for engine, speed in row.items():
            top, height = (y, 13) if engine == "webnn" else (y + 14, 7)
            parts.append(
                f'<rect x="{LEFT}" y="{top}" width="{UNIT * speed:.0f}" height="{height}" fill="{BARS[engine][1]}"/>'
            )
        parts.append(text(LEFT + UNIT * row["webnn"] + 5, y + 11, f"{row['webnn']:.2f}x"))
    parts.append(f'<path d="M{LEFT + UNIT} {TOP - 6}V{bottom}" stroke="#1f2328" stroke-dasharray="3 3"/>')
    parts.append(text(LEFT + UNIT, bottom + 15, "ONNX Runtime", 'text-anchor="middle"'))
    style = 'font-family="sans-serif" font-size="12" fill="#1f2328"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + 28}" width="{width}" {style}>'
    return "\n".join([start, *parts, "</svg>", ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in "folder", "figures", "chart":
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    report = json.loads(arguments.figures.read_text("utf-8"))
    rows = report["workloads"]
    times = {name: {engine: result["ms"] for engine, result in rows[name].items() if result["ms"]} for name in RACE}
    arguments.chart.write_text(chart(times), "utf-8")

    print(
        "| Workload | ONNX Runtime | OpenVINO | webnn | Floor | Against ONNX Runtime | Goal | Against the faster peer |"
    )
    print("| --- |" + " ---: |" * 7)
    for name, row in times.items():
        speed, best_peer = row["ort"] / row["webnn"], min(ms for engine, ms in row.items() if engine != "webnn")
        figures = [
            row["ort"],
            row.get("openvino"),
            row["webnn"],
            floor_ms(arguments.folder, name, report["settings"]["threads"]),
        ]
        cells = ["cannot load" if ms is None else f"{ms:.3g}" for ms in figures]
        goal = f"{GOALS[name]}x" + (", **missed**" if speed < GOALS[name] else "")
        print(
            f"| `{name}` | {' | '.join(cells)} | {speed:.2f}x | {goal} | {best_peer / row['webnn']:.2f}x |", flush=True
        )


if __name__ == "__main__":
    main()
