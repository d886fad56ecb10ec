"""A command replaces only what the user named as its destination, and never something that it reads."""

import os
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from support.links import symlink

import webnn
from webnn.backends.onnx import writer
from webnn.cli import export as export_command
from webnn.cli import main, tensor_files


def save(name, scale=1, data=None):
    text = "m (float[2, 600] x) => (float[2, 600] y, float[2, 600] z) { y = Mul(x, w) z = Neg(x) }"
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]>' + text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(600, dtype=np.float32) * scale, "w"))
    onnx.save(model, name, save_as_external_data=bool(data), location=data)


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("net.onnx")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def refused(capsys):
    def check(command, cause):
        before = contents()
        assert main(command.split()) in (1, 2)
        assert cause in capsys.readouterr().err
        assert contents() == before

    return check


@pytest.mark.parametrize("command", ["inspect --html", "profile --trace"])
def test_a_wildcard_after_an_option_replaces_no_model(command, refused):
    save("other.onnx")
    refused(f"{command} net.onnx other.onnx", '"net.onnx"')


@pytest.mark.parametrize("link", [None, os.link, symlink])
@pytest.mark.parametrize("command", ["export net.onnx", "profile net.onnx --trace", "inspect net.onnx --html"])
def test_the_model_is_not_replaced_under_any_name(command, link, refused):
    if link:
        link("net.onnx", "alias.onnx")
    refused(f"{command} {'alias.onnx' if link else './net.onnx'}", "which is being read")


@pytest.mark.parametrize("given", ["x.json", "x=x.json"])
@pytest.mark.parametrize("command", ["run net.onnx --save", "profile net.onnx --trace"])
def test_an_input_is_not_replaced(command, given, refused):
    Path("x.json").write_text(str(np.ones((2, 600)).tolist()))
    refused(f"{command} x.json -i {given}", "which is being read")


@pytest.mark.parametrize(
    ("data", "command"),
    [
        ("w.npz", "run net.onnx --save w.npz"),
        ("w.json", "profile net.onnx --trace w.json"),
        ("w.html", "inspect net.onnx --html w.html"),
        ("w.html", "inspect net.onnx --html w.html -b reference"),
        ("w.mlir", "export net.onnx w.mlir"),
        ("net.weights", "export net.onnx net.js"),
    ],
)
def test_external_data_is_not_replaced_after_a_cold_or_a_warm_load(data, command, refused):
    save("net.onnx", data=data)
    for _ in range(2):
        refused(command, "which is being read")


def test_a_package_that_holds_the_model_is_not_replaced(refused):
    os.mkdir("net.mlpackage")
    save("net.mlpackage/net.onnx")
    refused("export net.mlpackage/net.onnx net.mlpackage", "which is being read")


def test_python_does_not_export_over_the_source():
    model, before = webnn.load("net.onnx"), contents()
    with pytest.raises(FileExistsError, match="which is being read"):
        webnn.export(model, "net.onnx")
    assert contents() == before


@pytest.mark.parametrize("exported_before", [False, True])
@pytest.mark.parametrize("name", ["net.html", "net.weights"])
def test_an_export_keeps_a_neighbour_that_it_did_not_write(name, exported_before, refused):
    if exported_before:
        assert main(["export", "net.onnx", "net.js"]) == 0
    Path(name).write_bytes(b"m" * (Path(name).stat().st_size if exported_before else 9))
    refused("export net.onnx net.js", f'"{name}"')


@pytest.mark.parametrize(("name", "beside"), [("out.js", "out.weights"), ("out.onnx", "out.onnx.data")])
def test_an_export_replaces_its_own_neighbours_and_no_others(name, beside, refused, monkeypatch):
    monkeypatch.setattr(writer, "LARGEST_EMBEDDED", 0)
    for scale in 1, 2:
        save("net.onnx", scale)
        assert main(["export", "net.onnx", name]) == 0
        assert (np.arange(600, dtype=np.float32) * scale).tobytes() in Path(beside).read_bytes()
    os.rename(name, "kept")
    save("net.onnx", 3)
    refused(f"export net.onnx {name}", f'"{beside}"')


def test_a_page_that_was_not_named_replaces_only_an_earlier_page(refused):
    for _ in range(2):
        assert main(["inspect", "net.onnx", "--html", "-b", "reference"]) == 0
    Path("net.html").write_text("<!doctype html>mine")
    refused("inspect --html net.onnx", "not a page that inspect wrote")
    assert main(["inspect", "net.onnx", "--html", "net.html", "-b", "reference"]) == 0
    assert "mine" not in Path("net.html").read_text("utf-8")[:30]


def test_a_failed_save_keeps_the_old_file(refused, monkeypatch):
    def fill_the_disk(array):
        raise OSError("No space left on device")

    Path("out.npz").write_text("old")
    monkeypatch.setattr(tensor_files, "in_numpys_types", fill_the_disk)
    refused("run net.onnx --save out.npz", "No space left")


@pytest.mark.skipif(os.name != "posix", reason="needs links and permissions")
def test_a_save_follows_a_link_and_keeps_the_permissions():
    Path("private.npz").touch(0o600)
    os.symlink("private.npz", "out.npz")
    assert main(["run", "net.onnx", "--save", "out.npz"]) == 0
    assert sorted(np.load("private.npz")) == ["y", "z"]
    assert Path("private.npz").stat().st_mode & 0o777 == 0o600


def test_an_export_is_of_the_model_that_was_read(monkeypatch):
    save("net.onnx", data="net.data")
    export = export_command.export

    def overwrite_and_export(*arguments):
        with open("net.data", "r+b") as file:
            file.write(bytes(2400))
        return export(*arguments)

    monkeypatch.setattr(export_command, "export", overwrite_and_export)
    assert main(["export", "net.onnx", "copy.onnx"]) == 0
    copy = webnn.load("copy.onnx", webnn.create_context("reference"))
    np.testing.assert_array_equal(copy.run({"x": np.ones((2, 600), np.float32)})["y"][0], np.arange(600))
