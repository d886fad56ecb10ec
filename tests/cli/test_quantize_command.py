"""`webnn quantize`, `webnn compare` with two models, and the folders of samples that both take."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support.onnx_text import floats, load, parse

import webnn
from webnn.cli import main
from webnn.cli.media import Normalization
from webnn.cli.sample_files import find_samples, read_samples

ON_REFERENCE = ["-b", "reference"]
WEIGHTS = floats(64, 48) / 8


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_model(path, weights=WEIGHTS, output="y", **options):
    kind = "float16" if weights.dtype == np.float16 else "float"
    proto = parse(f"g ({kind}[n, 64] x) => ({kind}[n, m] {output}) {{ {output} = MatMul(x, w) }}")
    proto.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    onnx.save(proto, path, **options)


def write(name, content):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif path.suffix == ".json":
        path.write_text(json.dumps(content, default=np.ndarray.tolist))
    elif path.suffix == ".pb":
        onnx.save_tensor(numpy_helper.from_array(content), path)
    else:
        with path.open("wb") as file:
            if isinstance(content, dict):
                np.savez(file, **content)
            else:
                (np.savez if path.suffix == ".npz" else np.save)(file, content)


@pytest.fixture
def ready():
    save_model("a.onnx")
    for number in range(4):
        write(f"samples/{number}.npy", floats(20, 64, seed=number))


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def read(model, *arguments):
    samples = read_samples(find_samples(arguments, model), model, Normalization())
    return [[array.ravel()[0] for array in map(sample.get, model.inputs)] for sample in samples]


@pytest.fixture(scope="module")
def two_inputs():
    return load("g (float[1] ids, float[1] type_ids) => (float[1] y) { y = Add(ids, type_ids) }")


@pytest.mark.parametrize(
    ("layout", "arguments"),
    [
        ("s/{number}/{name}.npy", ["s"]),
        ("s/{name}/{number}.npy", ["s/"]),
        ("s/{number}_{name}.NPY", ["s"]),
        ("s/{name}{number}.json", ["s"]),
        ("s/case {number}.{name}.npz", ["s"]),
        ("ids/test_data_set_{number}/input_{position}.pb", ["ids"]),
        ("{position}/{number}.npy", ["ids=0", "type_ids=1"]),
    ],
)
def test_the_files_of_a_sample_find_one_another(two_inputs, layout, arguments):
    for number in 1, 2, 10:
        for position, name in enumerate(two_inputs.inputs):
            write(layout.format(number=number, name=name, position=position), np.float32([number + position / 2]))
    assert read(two_inputs, *arguments) == [[1, 1.5], [2, 2.5], [10, 10.5]]


def test_what_lies_beside_samples_is_passed_over(two_inputs, capsys):
    write("s/ids_1.npz", {"ids": [1.0], "type_ids": [2.0], "label": 7})
    write("s/a=b [2].json", {"ids": [3], "type_ids": [4]})
    write("s/labels.json", ["cat", "dog"])
    for name in ".DS_Store", "._ids_1.npz", "__MACOSX/1.npz", "Thumbs.db", "README.txt":
        write(f"s/{name}", b"junk")
    assert read(two_inputs, "s") == [[3, 4], [1, 2]]
    notes = capsys.readouterr().err
    assert "README.txt" in notes and "labels.json" in notes and "Left out label," in notes and "Thumbs" not in notes


def test_a_value_on_the_command_line_goes_into_every_sample(two_inputs):
    write("s/a.npy", np.float32([1]))
    write("s/b.npy", np.float32([2]))
    assert read(two_inputs, "s", "type_ids=[5]") == read(two_inputs, "type_ids=[5]", "s/a.npy", "s/b.npy")
    assert read(two_inputs, "s", "type_ids=[5]") == [[1, 5], [2, 5]]


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege")
def test_links_are_followed_but_not_in_a_circle(two_inputs):
    write("elsewhere/1.npz", {"ids": [1.0], "type_ids": [2.0]})
    Path("s").mkdir()
    Path("s/more").symlink_to("../elsewhere")
    Path("s/again").symlink_to(".")
    assert read(two_inputs, "s") == [[1, 2]]


def test_images_may_lie_in_a_folder_for_each_class(capsys):
    image = pytest.importorskip("PIL.Image")
    for number, name in enumerate(["cat/1.png", "cat/2.PNG", "dog/1.png", "dog/1.bmp", "dog/3.png"]):
        Path("s", name).parent.mkdir(parents=True, exist_ok=True)
        image.new("L", (9, 7), number).save(Path("s", name))
    model = load("g (uint8[1, 3, 5, 5] x) => (uint8[1, 3, 5, 5] y) { y = Identity(x) }")
    assert read(model, "s") == [[0], [1], [3], [2], [4]]
    assert "2 more such notes" in capsys.readouterr().err


@pytest.mark.parametrize("to", ["int8", "int4"])
def test_quantize_writes_a_model_that_compare_measures(ready, capsys, to):
    assert main(["quantize", "a.onnx", "b.onnx", "--to", to, "-i", "samples/", "--json", *ON_REFERENCE]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["samples"], report["held_back"]) == (4, 1)
    assert report["file_bytes"] == os.path.getsize("b.onnx") < os.path.getsize("a.onnx") / 2
    assert main(["compare", "a.onnx", "b.onnx", "-i", "samples/1.npy", "--json", *ON_REFERENCE]) == 0
    assert json.loads(capsys.readouterr().out)["outputs"]["y"]["error"] == pytest.approx(report["errors"]["y"])


def test_quantize_needs_no_samples(ready, capsys):
    assert main(["quantize", "a.onnx", "b.onnx", "--to", "int4", *ON_REFERENCE]) == 0
    assert "1 in int4 blocks" in capsys.readouterr().out
    assert list(webnn.load("b.onnx", webnn.create_context("reference")).inputs) == ["x"]


@pytest.mark.parametrize("command", ["quantize", "compare"])
@pytest.mark.parametrize(
    ("name", "content", "status", "message"),
    [
        ("bad.npy", floats(2, 63), 2, "has the shape [2, 63]"),
        ("bad.npy", floats(0, 64), 2, "is empty"),
        ("bad.npy", np.full((1, 64), np.nan), 2, "is not finite"),
        ("bad.npz", {}, 2, "holds no tensors"),
        ("bad.npz", {"X": floats(1, 64)}, 2, 'no input named "X"'),
        ("bad.npy", b"", 1, "could not be read"),
        ("bad.json", b'{"x": [[1,', 1, "could not be read"),
    ],
)
def test_a_bad_sample_is_named(ready, capsys, command, name, content, status, message):
    save_model("b.onnx")
    write(f"samples/{name}", content)
    before = everything()
    assert main([command, "a.onnx", "b.onnx", "-i", "samples", *ON_REFERENCE]) == status
    error = capsys.readouterr().err.splitlines()[-1]
    assert name in error and message in error
    assert everything() == before


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["a.onnx"], 2, "which is being read"),
        (["./samples/../a.onnx"], 2, "which is being read"),
        (["weights.onnx"], 2, "which is being read"),
        (["linked.onnx", "-i", "samples"], 2, "which is being read"),
        (["samples/0.npy"], 2, "ends in .onnx"),
        (["nowhere/b.onnx"], 2, "there is no folder"),
        (["b.onnx", "-i", "empty"], 2, "holds no samples"),
        (["b.onnx", "-i", "sampels/"], 1, "no file or folder of samples at sampels/"),
        (["b.onnx", "--max-error", "2%"], 2, "at least two samples"),
        pytest.param(["b.onnx", "--max-error", "1e-9", "-i", "samples"], 1, "cannot be met", marks=pytest.mark.full),
    ],
)
def test_a_refusal_leaves_every_file_as_it_was(ready, capsys, words, status, message):
    save_model("a.onnx", save_as_external_data=True, location="weights.onnx")
    os.link("samples/0.npy", "linked.onnx")
    Path("empty").mkdir()
    before = everything()
    assert main(["quantize", "a.onnx", *words, *ON_REFERENCE]) == status
    assert message in capsys.readouterr().err
    assert everything() == before


@pytest.mark.parametrize(("tolerance", "status"), [([], 0), (["--tolerance", "11%"], 0), (["--tolerance", "0.09"], 3)])
def test_only_a_tolerance_makes_a_difference_between_models_a_failure(ready, capsys, tolerance, status):
    save_model("b.onnx", WEIGHTS * np.float32(1.1), output="renamed")
    assert main(["compare", "a.onnx", "-i", "samples", "b.onnx", *tolerance, *ON_REFERENCE]) == status
    lines = capsys.readouterr().out.splitlines()
    assert lines[1].split()[:3] == ["y", "0.1", "100.0%"]
    assert lines[2].startswith("On 4 samples, the largest error is 0.1")


@pytest.mark.parametrize("weights", [WEIGHTS[:, :5], WEIGHTS * np.nan])
def test_another_shape_or_a_nan_is_always_a_difference(ready, weights):
    save_model("b.onnx", weights)
    assert main(["compare", "a.onnx", "b.onnx", *ON_REFERENCE]) == 3


def test_each_model_gets_the_samples_in_its_own_types(ready, capsys):
    save_model("b.onnx", WEIGHTS.astype(np.float16))
    write("samples/tiny.npy", floats(20, 64) * 1e-7)
    assert main(["compare", "a.onnx", "b.onnx", "samples", "-d", "n=20", "--json", *ON_REFERENCE]) == 0
    output = json.loads(capsys.readouterr().out)["outputs"]["y"]
    assert 1e-4 < output["error"] < 1e-3 < output["worst_error"]
    assert output["worst_sample"].endswith("tiny.npy")


def test_one_model_still_takes_a_file_without_an_option(ready, capsys):
    assert main(["compare", "a.onnx", "samples/0.npy", *ON_REFERENCE]) == 0
    assert "agrees with reference" in capsys.readouterr().out


def test_a_percentage_without_its_sign_is_not_taken_for_a_limit_of_200_percent(ready, capsys):
    with pytest.raises(SystemExit):
        main(["quantize", "a.onnx", "b.onnx", "--max-error", "2", "-i", "samples"])
    assert "between 0 and 100%" in capsys.readouterr().err
