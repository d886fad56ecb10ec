"""Fourier transforms of any length, against NumPy's in float64."""

import numpy as np
import pytest
from support.onnx_text import floats, load, on_both_back_ends
from support.tflite_writer import Op, Subgraph, Tensor, fed, write

import webnn
from webnn.ir import dims


def as_complex(pairs):
    return pairs[..., 0].astype(float) + 1j * pairs[..., 1]


def assert_accurate(actual, expected, tolerance=1e-6):
    assert actual.shape == expected.shape
    assert np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected)


@on_both_back_ends
@pytest.mark.parametrize("length", [1025, 1031, 2 * 1031, 67 * 71, 3 * 2**12])
def test_a_fixed_length(length, backend):
    x = floats(2, length, 2)
    model = load(f"g (float[n,{length},2] x) => (y) {{ y = DFT (x) }}", backend)
    assert_accurate(as_complex(model.run({"x": x})["y"]), np.fft.fft(as_complex(x)))
    largest = max(dims.evaluate(value.type.size, {"n": 1}) for node in model.graph.nodes for value in node.inputs)
    assert largest <= 16 * length


@pytest.mark.parametrize(
    ("backend", "lengths"),
    [
        ("reference", [1, 7, 1025, 2049]),
        pytest.param("cpu", [1, 7, 1024, 1025, 2048, 2049, 49152, 65537, 131072, 131073], marks=pytest.mark.full),
    ],
)
def test_a_named_length(backend, lengths):
    model = load("g (float[b,n,1] x) => (y) { y = DFT <onesided = 1> (x) }", backend)
    for length in lengths:
        x = floats(3, length, 1)
        x[1], x[2, 0] = 0, np.nan
        y = as_complex(model.run({"x": x})["y"])
        assert_accurate(y[0], np.fft.rfft(x[0, :, 0].astype(float)))
        assert not y[1].any()


def test_the_inverse_in_float64():
    x = floats(1, 700, 2).astype(float)
    model = load("g (double[1,n,2] x, int64 m) => (y) { y = DFT <inverse = 1, onesided = 1> (x, m) }")
    for length in 1398, 1399:
        assert_accurate(model.run({"x": x, "m": length})["y"][..., 0], np.fft.irfft(as_complex(x), length), 1e-14)


@on_both_back_ends
def test_frames_of_a_prime_length(backend):
    text = "g (float[1,n,1] x, float[1031] window) => (y) <int64 step = {500}> { y = STFT (x, step, window) }"
    x, window = floats(1, 2100, 1), floats(1031)
    frames = np.lib.stride_tricks.sliding_window_view(x[0, :, 0].astype(float), 1031)[::500]
    y = load(text, backend).run({"x": x, "window": window})["y"]
    assert_accurate(as_complex(y[0]), np.fft.rfft(frames * window))


@on_both_back_ends
def test_tensorflow_lite(backend):
    x, spectrum = floats(3, 4099), Tensor(np.complex64)
    chain = [Op("RFFT2D", [fed(x), [3, 4099]], [spectrum]), Op("IMAG", [spectrum], [Tensor()])]
    model = webnn.load(write(Subgraph(chain)), webnn.create_context(backend))
    (y,) = model.run(dict.fromkeys(model.inputs, x)).values()
    assert_accurate(y, np.fft.rfft2(x.astype(float)).imag)
