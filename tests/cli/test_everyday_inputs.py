"""The command line takes the files that people have, and answers in the terms of their model."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

import webnn
from webnn.cli import main


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(text):
    onnx.save(onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]>' + text), "m.onnx")


@pytest.fixture
def fed(capsys):
    """What an input of this type receives, or the error."""

    def call(type, *words):
        save(f"m ({type} x) => ({type} y) {{ y = Identity(x) }}")
        status = main(["run", "m.onnx", "-b", "reference", "--save", "y.npy", *words])
        return capsys.readouterr().err if status else np.load("y.npy")

    return call


def test_a_file_after_the_model_is_an_input(fed):
    np.savez("in.npz", x=np.float32([1, 2]))
    assert fed("float[2]", "in.npz").tolist() == [1, 2]
    for words in ["inspect", "m.onnx", "in.npz"], ["run", "m.onnx", "--no-such-option"]:
        with pytest.raises(SystemExit, match="2"):
            main(words)


@pytest.mark.parametrize(
    ("type", "array", "expected"),
    [
        ("float[2]", np.float64([0.1, -np.inf]), np.float32([0.1, -np.inf])),
        ("int32[2]", np.int64([3, -4]), np.int32([3, -4])),
        ("float[2]", np.float64([1, 1e300]), "1e+300, which float32 cannot hold"),
        ("int32[2]", np.int64([1, 2**32 + 1]), "4294967297, which int32 cannot hold"),
        ("uint8[2]", np.int64([1, -1]), "-1, which uint8 cannot hold"),
        ("float[2]", np.uint8([1, 255]), "is uint8, but must be float32"),
        ("int64[2]", np.float64([1.5, 2]), "is float64, but must be int64"),
    ],
)
def test_an_array_is_converted_only_within_its_kind_and_range(type, array, expected, fed):
    np.save("x.npy", array)
    if isinstance(expected, str):
        assert expected in fed(type, "x.npy")
    else:
        np.testing.assert_array_equal(fed(type, "x.npy"), expected, strict=True)


@pytest.mark.parametrize(
    ("type", "number"),
    [("float", "1e300"), ("float16", "70000"), ("float8e4m3fn", "1000"), ("float4e2m1", "99"), ("int2", "5")],
)
def test_a_json_number_that_does_not_fit_is_an_error(type, number, fed):
    assert "cannot hold" in fed(f"{type}[2]", "-i", f"[1, {number}]")


@pytest.mark.parametrize("type", ["float8e4m3fn", "float8e5m2", "float4e2m1", "int2"])
def test_saved_small_numbers_read_back(type, fed):
    assert fed(f"{type}[2]", "-i", "[1, -2]").tolist() == [1, -2]
    Path("y.npy").rename("x.npy")
    assert fed(f"{type}[2]", "x.npy").tolist() == [1, -2]


def test_sequences_optionals_and_initialisers_are_read_like_other_inputs(capsys):
    save("""m (seq(float[n]) x, optional(float[1]) o, float[1] w) => (seq(float[n]) y, bool has, float[1] v)
        <float[1] w = {1}> { y = Identity(x) has = OptionalHasElement(o) v = Neg(w) }""")
    np.savez("in.npz", **{"x[1]": np.float64([3]), "x[0]": np.float64([1, 2]), "w": np.float64([5])})
    for words in ["in.npz", "o=null"], ["x=[[1, 2], [3]]", "o=null", "w=[5]"]:
        assert main(["run", "m.onnx", *words, "-b", "reference", "--save", "out.json"]) == 0
        assert json.loads(Path("out.json").read_text()) == {"y[0]": [1, 2], "y[1]": [3], "has": False, "v": [-5]}
        capsys.readouterr()
        assert main(["bench", "m.onnx", *words, "-b", "reference", "--runs", "1", "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["inputs"]["o"] is None


@pytest.mark.full
@pytest.mark.parametrize(("name", "write"), [("x.npy", np.save), ("x.npz", np.savez_compressed)])
def test_a_damaged_array_is_an_error_without_a_traceback(name, write, fed):
    write(name, np.float32([1, 2]))
    content = Path(name).read_bytes()
    for place in range(len(content)):
        Path(name).write_bytes(content[:place] + bytes([content[place] ^ 9]) + content[place + 1 :])
        assert isinstance(result := fed("float[2]", name), np.ndarray) or "webnn: error" in result


@pytest.mark.parametrize("option", ["--mean", "--std"])
def test_only_an_image_is_normalised(option, fed):
    assert "no input is an image" in fed("float[2]", "-i", "[1, 2]", option, "0.5")


def test_saved_json_reads_back(fed):
    save("m (float[4] a) => (float[4] x) { x = Identity(a) }")
    np.save("a.npy", values := np.float32([np.nan, np.inf, -np.inf, 1]))
    assert main(["run", "m.onnx", "a.npy", "-b", "reference", "--save", "x.json"]) == 0
    np.testing.assert_array_equal(fed("float[4]", "x.json"), values)
    assert "must be an array of float32" in fed("float[1]", "-i", '["nan please"]')


def test_printed_json_reads_back(fed, capsys):
    save("m (float[2] a) => (float[2] x) { x = Identity(a) }")
    assert main(["run", "m.onnx", "-i", "[NaN, 1]", "-b", "reference", "--json"]) == 0
    Path("printed.json").write_text(capsys.readouterr().out)
    np.testing.assert_array_equal(fed("float[2]", "printed.json"), np.float32([np.nan, 1]), strict=True)


@pytest.fixture
def pixels():
    image = pytest.importorskip("PIL.Image")
    array = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    image.fromarray(array).save("cat.PNG")
    return array


@pytest.mark.full
def test_an_image_takes_the_layout_of_its_input(pixels, fed):
    np.testing.assert_allclose(fed("float[n, 3, h, w]", "cat.PNG"), pixels.transpose(2, 0, 1)[None] / 255, 1e-6)
    np.testing.assert_array_equal(fed("uint8[5, 7, 3]", "cat.PNG"), pixels, strict=True)
    normalised = fed("float[1, h, w, 3]", "cat.PNG", "--mean", "0.1,0.2,0.3", "--std", "0.5")
    np.testing.assert_allclose(normalised[0], (pixels / 255 - [0.1, 0.2, 0.3]) / 0.5, atol=1e-6)
    assert fed("float[1, 1, 20, 30]", "cat.PNG").shape == (1, 1, 20, 30)
    assert "cannot tell how" in fed("float[n, c, h, w]", "cat.PNG")
    assert fed("float[n, c, h, w]", "cat.PNG", "--dim", "c=3").shape == (1, 3, 5, 7)
    assert "--mean has 2 numbers" in fed("float[3, h, w]", "cat.PNG", "--mean", "1,2")


@pytest.mark.full
def test_an_image_is_turned_upright_and_sixteen_bits_are_scaled(pixels, fed):
    from PIL import Image

    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(pixels).save("turned.png", exif=exif)
    np.testing.assert_array_equal(fed("uint8[h, w, 3]", "turned.png"), np.rot90(pixels, -1))
    Image.fromarray(pixels[..., 0].astype(np.uint16) * 257).save("deep.png")
    np.testing.assert_array_equal(fed("uint8[h, w, 1]", "deep.png"), pixels[..., :1])
    with open("broken.jpg", "w") as file:
        file.write("<html>")
    assert "could not be read" in fed("uint8[h, w, 3]", "broken.jpg")


@pytest.mark.full
@pytest.mark.parametrize(("mode", "colour"), [("RGBA", (0, 0, 0, 0)), ("LA", (0, 9)), ("RGBA", (0, 0, 0, 255))])
def test_a_note_tells_of_lost_transparency(mode, colour, fed, capsys):
    pytest.importorskip("PIL.Image").new(mode, (5, 5), colour).save("digit.png")
    fed("uint8[h, w, 1]", "digit.png")
    assert ("transparency" in capsys.readouterr().err) == (colour[-1] < 255)


@pytest.mark.full
def test_a_drawing_that_lies_only_in_the_transparency_is_refused(fed):
    pixels = np.zeros((5, 5, 4), np.uint8)
    pixels[2, :, 3] = 255
    pytest.importorskip("PIL.Image").fromarray(pixels).save("digit.png")
    assert "save it with a background" in fed("uint8[h, w, 1]", "digit.png")
    np.testing.assert_array_equal(fed("uint8[h, w, 4]", "digit.png"), pixels)


@pytest.mark.full
@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
def test_sound_is_one_channel_along_the_free_axis(subtype, fed):
    stereo = np.random.default_rng(0).integers(-9000, 9000, (50, 2)) * 2 / 2**15
    pytest.importorskip("soundfile").write("word.wav", stereo, 16000, subtype)
    np.testing.assert_allclose(fed("float[batch, samples]", "word.wav"), stereo.mean(1)[None], atol=1e-6)
    np.testing.assert_array_equal(fed("int16[1, samples, 1]", "word.wav")[0, :, 0], stereo.mean(1) * 2**15)
    assert "not a spectrogram" in fed("float[1, 80, frames]", "word.wav")


INNER = "m (float[2, 3] x) => (float[2, 3] y) { [turn] t = Transpose(x) [back] u = Transpose(t) y = Neg(u) }"


def test_any_node_or_tensor_can_be_fetched(capsys):
    save(INNER)
    np.save("x.npy", x := np.arange(6, dtype=np.float32).reshape(2, 3))
    for _ in range(2):
        assert main(["run", "m.onnx", "x.npy", "-o", "turn", "-o", "u", "-o", "y", "--save", "out.npz"]) == 0
        np.testing.assert_equal(dict(np.load("out.npz")), {"turn": x.T, "u": x, "y": -x})
    assert list(webnn.load("m.onnx").outputs) == ["y"]
    assert main(["run", "m.onnx", "-o", "turns"]) == 2
    assert 'did you mean "turn"?' in capsys.readouterr().err


def test_compare_names_the_first_infinity(capsys):
    save("m (float[2] x) => (float[2] y) { [grow] e = Exp(x) [cancel] y = Sub(e, e) }")
    assert main(["compare", "m.onnx", "-i", "[1, 100]", "--json"]) == 3
    found = json.loads(capsys.readouterr().out)
    assert (found["first_infinity"], found["first_nan"]) == ("exp [grow]", "sub [cancel]")
    assert main(["compare", "m.onnx", "-i", "[1, 2]", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["first_infinity"] is None


@pytest.mark.full
def test_bench_times_onnx_runtime_too(capsys):
    save(INNER)
    assert main(["bench", "m.onnx", "--against", "onnxruntime", "--runs", "3", "--json"]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert (figures["runs"], figures["against"]["runs"], figures["against"]["engine"]) == (3, 3, "onnxruntime")
    assert main(["bench", "m.onnx", "--against", "onnxruntime", "--runs", "3"]) == 0
    assert "as fast as ONNX Runtime" in capsys.readouterr().out


def test_a_refused_export_groups_the_nodes_of_the_file_by_reason(capsys):
    steps = " ".join(f"[norm{n}] x{n + 1} = LayerNormalization(x{n}, s)" for n in range(40))
    save(f"m (double[2, 3] x0, double[3] s) => (double[2, 3] x40) {{ {steps} }}")
    assert main(["export", "m.onnx", "m.js"]) == 1
    lines = capsys.readouterr().err.splitlines()
    assert "cannot express 40 nodes" in lines[0]
    assert len(lines) <= 10
    assert "[norm0]" in lines[1]
    assert "and 38 more" in lines[1]


def test_a_pickle_that_holds_only_a_path_loads():
    save(INNER)
    assert list(webnn.Model("m.onnx", webnn.create_context("reference"), {}).outputs) == ["y"]
