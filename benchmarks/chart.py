"""The race as a bar chart in SVG."""

import statistics
from html import escape

BARS = {"webnn": ("webnn", "#1f6feb"), "openvino": ("OpenVINO", "#9aa4b1")}
LEFT, UNIT, TOP, ROW = 150, 140, 64, 30


def chart(speeds: dict[str, dict[str, float]]) -> str:
    """`speeds` are against ONNX Runtime, by workload and then by engine."""
    mean = statistics.geometric_mean(row["webnn"] for row in speeds.values())
    width, bottom = LEFT + round(UNIT * max(max(row.values()) for row in speeds.values())) + 60, TOP + ROW * len(speeds)

    def text(x: float, y: float, words: str, style: str = "") -> str:
        return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'

    parts = [
        f'<rect width="{width}" height="{bottom + 28}" fill="#fff"/>',
        text(12, 22, f"Speed against ONNX Runtime: {mean:.2f}x (geometric mean)", 'font-size="15" font-weight="600"'),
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
