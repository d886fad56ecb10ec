"""Models in ONNX's text syntax."""

import numpy as np
import onnx.parser
import pytest

import webnn

on_both_back_ends = pytest.mark.parametrize("backend", ["reference", pytest.param("cpu", marks=pytest.mark.full)])


def parse(text, opset=21, ir_version=10):
    return onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["" : {opset}, "local" : 1]>\n{text}')


def load(text, backend="reference", **header):
    return webnn.load(parse(text, **header), webnn.create_context(backend=backend, threads=1))


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def assert_gives(model, feeds, *expected, tolerance=1e-5):
    for got, wanted in zip(model.run(feeds).values(), expected, strict=True):
        assert got.shape == np.shape(wanted)
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)
