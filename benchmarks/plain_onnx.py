"""A graph as ONNX Runtime's users would write it."""

from pathlib import Path

import webnn
from webnn.backends.onnx.table import ONNX
from webnn.backends.onnx.writer import OnnxWriter
from webnn.backends.pipeline import whole


def save(graph: webnn.MLGraph, path: Path) -> None:
    """Uses ONNX's own operators. `webnn.export` spells some out for accuracy, which would slow ONNX Runtime down."""
    OnnxWriter(ONNX, whole(graph.graph, ONNX).graph).save(path, {})
