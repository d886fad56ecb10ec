"""Write docs/performance.md, its chart and the README's figure from the raw results in benchmarks/results.

    python benchmarks/report.py

The page's words are in benchmarks/performance.md.in. There, `$race_table` stands for a part of the result `race.json`,
and a section that names a part of a missing result is left out.
"""

import re
import statistics
from collections.abc import Callable, Iterable
from pathlib import Path
from string import Template
from typing import Any

import results
from chart import chart
from results import Rows

ROOT = Path(__file__).resolve().parents[1]
HEADLINE = re.compile(r"\d+\.\d+(?=x\**\s+as\s+fast\s+as\s+ONNX\s+Runtime)")
NAMES = {"ort": "ONNX Runtime", "openvino": "OpenVINO", "litert": "LiteRT", "jax": "JAX", "webnn": "webnn"}
SLOWEST_OPERATORS = 10

Row = dict[str, dict[str, Any]]
Parts = dict[str, str]


def table(titles: list[str], lines: Iterable[list[str]]) -> str:
    rule = ["---", *["---:"] * (len(titles) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [titles, rule, *lines])


def figure(figures: dict[str, Any], key: str) -> str:
    """Three significant digits."""
    if figures.get("failed"):
        return "fails"
    return f"{float(format(figures[key], '.3g')):,g}" if key in figures else ""


def engines_of(rows: Rows) -> list[str]:
    return list(next(iter(rows.values())))


def speed(row: Row, peers: Iterable[str]) -> float | None:
    """How many times as fast webnn is as the fastest of the peers that ran."""
    times = [row[peer]["ms"] for peer in peers if "ms" in row[peer]]
    return min(times) / row["webnn"]["ms"] if times else None


def mean_speed(rows: Rows, peers: list[str]) -> float:
    return statistics.geometric_mean(ratio for row in rows.values() if (ratio := speed(row, peers)))


def times(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}x"


def difference(figures: dict[str, Any]) -> str:
    if "distance" in figures:
        return f"distance {figures['distance']:.2f}"
    return f"{figures['error']:.0e}" if "error" in figures else ""


def race_parts(rows: Rows) -> Parts:
    engines = engines_of(rows)
    peers = [engine for engine in engines if engine != "webnn"]
    rivals = {f"Against {NAMES[peer]}": [peer] for peer in peers[:1]}
    if len(peers) > 1:
        rivals["Against the faster peer"] = peers
    lines = [
        [
            f"`{name}`",
            *(figure(row[engine], "ms") for engine in engines),
            *(times(speed(row, group)) for group in rivals.values()),
            difference(row["webnn"]),
        ]
        for name, row in rows.items()
    ]
    means = ["Geometric mean", *[""] * len(engines), *(times(mean_speed(rows, group)) for group in rivals.values()), ""]
    parts = {
        "table": table(
            ["Workload", *(f"{NAMES[engine]}, ms" for engine in engines), *rivals, "Error"], [*lines, means]
        ),
        "mean": times(mean_speed(rows, peers[:1])),
        "mean_against_peers": times(mean_speed(rows, peers)),
    }
    tails = [
        [f"`{name}`", *(figure(row[e], "p99_ms") for e in engines), f"{min(row[e]['jobs'] for e in engines):,}"]
        for name, row in rows.items()
        if all("p99_ms" in figures for figures in row.values())
    ]
    if tails:
        parts["tails"] = table(["Workload", *(f"{NAMES[engine]}, ms" for engine in engines), "Fewest jobs"], tails)
    return parts


def precision_parts(rows: Rows) -> Parts:
    """A peer's error is shown too, since it may round more coarsely."""
    engines = engines_of(rows)
    titles = [f"{NAMES[engine]}, ms" for engine in engines] + [f"{NAMES[engine]}'s error" for engine in engines[1:]]
    lines = (
        [f"`{name}`", *(figure(row[e], "ms") for e in engines), *(difference(row[e]) for e in engines[1:])]
        for name, row in rows.items()
    )
    return {"table": table(["Workload", *titles], lines), "mean": times(mean_speed(rows, engines[:1]))}


def start_parts(rows: Rows) -> Parts:
    def by_engine(measure: str, unit: str) -> str:
        columns = {f"{NAMES[peer]}, {unit}": (peer, f"warm_{measure}") for peer in engines_of(rows) if peer != "webnn"}
        columns |= {f"webnn {cache}, {unit}": ("webnn", f"{cache}_{measure}") for cache in ("cold", "warm")}
        lines = ([f"`{name}`", *(figure(row[e], key) for e, key in columns.values())] for name, row in rows.items())
        return table(["Workload", *columns], lines)

    return {"table": by_engine("start_s", "s"), "memory": by_engine("peak_mb", "MiB")}


def operator_parts(rows: Rows) -> Parts:
    speeds = {name: row["ort"]["ms"] / row["webnn"]["ms"] for name, row in rows.items()}
    lines = (
        [f"`{name}`", *(f"{1000 * figures['ms']:,.1f}" for figures in rows[name].values()), times(speeds[name])]
        for name in sorted(speeds, key=speeds.__getitem__)[:SLOWEST_OPERATORS]
    )
    return {
        "table": table(["Case", "ONNX Runtime, µs", "webnn, µs", "Speed"], lines),
        "mean": times(mean_speed(rows, ["ort"])),
        "count": str(len(rows)),
        "slower": str(sum(ratio < 1 for ratio in speeds.values())),
    }


def call_parts(rows: Rows) -> Parts:
    lines = []
    for name, row in rows.items():
        (backend, inputs), (peer, _), (theirs, ours) = name.split(), row, row.values()
        ours_shown = figure(ours, "compute_us"), figure(ours, "run_us")
        lines.append([f"`{backend}`", inputs, *ours_shown, NAMES[peer], figure(theirs, "run_us")])
    return {"table": table(["Back end", "Inputs", "`compute`, µs", "`Model.run`, µs", "Peer", "Peer alone, µs"], lines)}


PARTS: dict[str, Callable[[Rows], Parts]] = {
    "bfloat16": precision_parts,
    "start": start_parts,
    "operators": operator_parts,
    "calls": call_parts,
}
"""Every other result is shown as a race."""


def conditions(result: dict[str, Any]) -> str:
    threads = "one thread" if result["threads"] == 1 else f"{result['threads']} threads"
    versions = ", ".join(f"{NAMES[engine]} {version}" for engine, version in result["versions"].items())
    machine = f"{result['processor']} with `{result['instruction_set']}` and {threads}"
    return f"Measured on {machine}, under {result['system']}.\nThe versions were {versions}."


def page(measured: dict[str, dict[str, Any]]) -> str:
    values = {}
    for name, result in measured.items():
        parts = PARTS.get(name, race_parts)(result["rows"])
        parts |= {"conditions": conditions(result), "processor": result["processor"], "threads": str(result["threads"])}
        values |= {f"{name.replace('-', '_')}_{part}": text for part, text in parts.items()}
    words = Path(__file__).with_name("performance.md.in").read_text("utf-8")
    sections = [Template(section) for section in re.split(r"^(?=#{2,} )", words, flags=re.MULTILINE)]
    kept = [section.substitute(values) for section in sections if values.keys() >= set(section.get_identifiers())]
    return "".join(kept).rstrip() + "\n"


def documents(folder: Path = results.FOLDER) -> dict[Path, str]:
    """What each file that shows a figure should hold."""
    measured = {path.stem: results.read(path) for path in folder.glob("*.json")}
    race = measured["race"]["rows"]
    speeds = {
        name: {engine: row["ort"]["ms"] / row[engine]["ms"] for engine in ("webnn", "openvino") if "ms" in row[engine]}
        for name, row in race.items()
    }
    readme, found = HEADLINE.subn(f"{mean_speed(race, ['ort']):.2f}", (ROOT / "README.md").read_text("utf-8"))
    if found != 1:
        raise ValueError(f'README.md must say "N.NNx as fast as ONNX Runtime" once, but does so {found} times')
    return {
        ROOT / "docs/performance.md": page(measured),
        ROOT / "docs/speed.svg": chart(speeds),
        ROOT / "README.md": readme,
    }


def main() -> None:
    for path, text in documents().items():
        path.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
