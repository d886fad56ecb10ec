"""Kernels say what they compute, and why a faster one declined."""

import io
import json
import sys

import numpy as np
import pytest
from support.processes import saved_model
from support.templates import assert_agrees, compiled, graph_of, normal, weights

import webnn
from webnn import ops
from webnn.cli import main
from webnn.cli.reporting import print_table


def conv(x, *filter_shape, groups=1, stride=1):
    padding = [(filter_shape[-1] // 2,) * 2] * 2
    window = {"strides": [stride] * 2, "dilations": [1, 1], "padding": padding}
    return ops.convolution(x, weights(*filter_shape), groups=groups, channels_last=True, **window)


def expand_then_depthwise(x, also_output=False):
    wide = ops.relu(conv(x, 32, 8, 1, 1))
    result = conv(wide, 32, 1, 3, 3, groups=32)
    return [result, wide] if also_output else result


@pytest.mark.parametrize(
    ("function", "shape", "expected"),
    [
        (lambda x: ops.gelu(x @ weights(48, 96) + weights(96)), [8, 48], "matmul 48×96 + bias + gelu"),
        (lambda x: ops.relu(conv(x, 64, 64, 3, 3)), [1, 32, 32, 64], "conv 3×3 64→64 (Winograd) + relu"),
        (lambda x: ops.layer_normalization(x, axes=[1]), [8, 48], "layer norm"),
        (lambda x: ops.softmax(x * x, 1), [8, 48], "mul + softmax"),
        (lambda x: ops.attention(x, x, x, scale=0.5), [1, 2, 8, 16], "attention"),
        (lambda x: ops.transpose(x, permutation=[1, 0]), [8, 48], "copy"),
        (
            lambda x: x @ weights(48, 96, dtype="f2") + weights(96, dtype="f2"),
            ("float16", [8, 48]),
            "matmul 48×96 + bias",
        ),
        (expand_then_depthwise, [1, 4, 28, 8], "conv 1×1 8→32 + relu + depthwise conv 3×3 32→32 (streamed)"),
    ],
)
def test_a_kernel_says_what_it_computes(function, shape, expected):
    assert expected in [step.description for step in compiled(graph_of(function, x=shape)).program.steps]


@pytest.mark.parametrize(
    ("function", "shape", "method", "reason"),
    [
        (lambda x: conv(x, 32, 32, 3, 3, stride=2), [1, 8, 8, 32], "Winograd", "strides"),
        (lambda x: x @ weights(48, 1), [8, 48], "tuned kernel", "vector"),
        (lambda x: ops.attention(x, x, x, scale=0.5), ("float64", [1, 1, 4, 4]), "tuned kernel", "float64"),
        (lambda x: ops.relu(x) @ weights(8, 128), [8, 8], "sparse", ""),
        (expand_then_depthwise, [1, 4, 27, 8], "streaming", "28 pixels"),
        (lambda x: expand_then_depthwise(x, also_output=True), [1, 4, 28, 8], "streaming", "another reader"),
    ],
)
def test_a_method_that_declines_says_why(function, shape, method, reason):
    choices = compiled(graph_of(function, x=shape)).program.choices
    assert any(reason in choice.declined[method] for choice in choices if method in choice.declined)


def test_streaming_does_not_need_the_two_nodes_to_be_neighbours():
    def function(x):
        wide, other = ops.relu(conv(x, 32, 8, 1, 1)), ops.tanh(x @ weights(8, 32))
        return [conv(wide, 32, 1, 3, 3, groups=32) * other, other]

    assert_agrees(graph_of(function, x=[2, 5, 28, 8]), uses="Streamed", tolerance=1e-5)


def test_streaming_a_product_whose_rows_are_not_the_lines_of_the_image():
    def function(x):
        rows = ops.slice(x, [0, 0, 0], [8, 21, 8]) @ weights(8, 32)
        return conv(ops.reshape(rows, [1, 6, 28, 32]), 32, 1, 3, 3, groups=32)

    assert_agrees(graph_of(function, x=[8, 23, 8]), uses="Streamed")


def test_explain_gives_the_kernels_cold_warm_and_on_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("WEBNN_CACHE", str(tmp_path / "cache"))
    text = "m (float[4, 64] x) => (float[4, 1] y) { [wide] p = MatMul(x, w) [thin] y = MatMul(p, v) }"
    path = saved_model(tmp_path / "m.onnx", text, w=normal(64, 64), v=np.ones((64, 1), np.float32))
    cold, warm = (webnn.load(path).explain() for _ in range(2))
    assert cold.kernels == warm.kernels
    assert "matmul [wide]: matmul 64x64\n" in str(warm)
    assert "matmul 64x1 (plain loop); tuned kernel declined, because one operand is a vector" in str(warm)
    assert main(["explain", str(path), "--json"]) == 0
    assert [row["label"] for row in json.loads(capsys.readouterr().out)["kernels"]] == ["wide", "thin"]


@pytest.mark.parametrize(("encoding", "shown"), [("ascii", "3x3 8->8"), ("cp1252", "3x3 8->8"), ("utf-8", "3×3 8→8")])
def test_descriptions_print_in_any_encoding(encoding, shown, monkeypatch):
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), encoding))
    print_table([["3×3 8→8"]])
    stream.seek(0)
    assert stream.read() == f"{shown}\n"
