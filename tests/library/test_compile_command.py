"""What `webnn compile` and `webnn.compile` write, and what they refuse."""

import json
import re
import sys
from importlib.resources import files

import numpy as np
import pytest
from support.libraries import build, compiled, imported, output_of
from support.onnx_text import floats, parse
from support.processes import saved_model
from support.programs import package

import webnn
from webnn.api.bundling import bundle_of
from webnn.cli import main
from webnn.compiler.isa import detection, probing
from webnn.compiler.isa.platforms import PLATFORMS
from webnn.compiler.machine.standalone import Status, Weights
from webnn.destinations import filling

NEGATING = "g (float[n, 2] x) => (float[n, 2] y) { y = Neg (x) }"
SQUEEZING = "g (float[n, m] x) => (float[] y) { y = Squeeze (x) }"
BRANCHING = """g (float[2] x, bool c) => (float[] y) {
    y = If (c) <then_branch = t () => (float[2] a) { a = Neg (x) },
                else_branch = e () => (float b) { b = ReduceSum <keepdims = 0> (x) }> }"""


def read(text):
    return webnn.load(parse(text), webnn.create_context("reference"))


def fill(folder, sources=(), **contents):
    with filling(folder, sources) as draft:
        for name, text in contents.items():
            (draft / name).write_text(text)


def listing(folder):
    return {file.name: file.read_text() for file in folder.iterdir() if not file.name.startswith(".")}


def test_only_files_that_were_written_there_are_replaced(tmp_path):
    (tmp_path / "notes").write_text("mine")
    fill(tmp_path, a="1", b="1")
    fill(tmp_path, b="2")
    fill(tmp_path, a="3", notes="mine")
    assert listing(tmp_path) == {"a": "3", "b": "2", "notes": "mine"}
    (tmp_path / "b").write_text("edited")
    (tmp_path / "c").write_text("mine")
    for name in "b", "c":
        with pytest.raises(FileExistsError, match="was not written by webnn, or has been changed"):
            fill(tmp_path, a="4", **{name: "4"})
    with pytest.raises(FileExistsError, match="is being read"):
        fill(tmp_path, [tmp_path / "a"], a="4")
    with pytest.raises(NotADirectoryError):
        fill(tmp_path / "a", b="4")
    assert listing(tmp_path) == {"a": "3", "b": "edited", "c": "mine", "notes": "mine"}


def test_a_failure_leaves_no_folder_behind(tmp_path):
    with pytest.raises(KeyError), filling(tmp_path / "new" / "out"):
        raise KeyError
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "options, message",
    [
        ({"target": "plan9"}, "there is no target 'plan9'; choose from linux-"),
        ({"name": "my model"}, "name must start with a letter"),
        ({"samples": {"x": 1}}, "samples must be a list"),
        ({"instruction_set": 2}, "instruction_set must be a name"),
    ],
)
def test_bad_options_are_refused(tmp_path, options, message):
    with pytest.raises(TypeError, match=message):
        webnn.compile(read(NEGATING), tmp_path, **options)


@pytest.mark.parametrize("name", ["class", "math", "numpy", "c"])
def test_a_name_that_could_not_be_imported_or_linked_is_refused(tmp_path, name):
    with pytest.raises(TypeError, match=f"the name {name} belongs to Python or to the C library"):
        webnn.compile(read(NEGATING), tmp_path, name=name)


@pytest.mark.full
@pytest.mark.parametrize("name, function", [("pthread", "pthread_create"), ("sem", "sem_destroy")])
def test_a_name_that_would_take_a_function_of_the_system_is_refused(tmp_path, name, function):
    with pytest.raises(TypeError, match=f"would define {function}, which it needs from the system"):
        compiled(read(NEGATING), tmp_path, name=name, target="linux-x86_64")


@pytest.mark.full
@pytest.mark.parametrize("name", ["a\0", "a\ud800"])
def test_a_name_that_c_cannot_hold_is_refused(tmp_path, name):
    """It would otherwise become that of the other input."""
    builder = webnn.MLGraphBuilder(webnn.create_context("reference"))
    graph = builder.build({"y": builder.sub(builder.input(name, [2]), builder.input("a?", [2]))})
    with pytest.raises(webnn.NotSupportedError, match="a C string cannot hold the name"):
        compiled(graph, tmp_path)


def test_a_missing_linker_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(webnn.NotSupportedError, match="pip install ziglang"):
        webnn.compile(read(NEGATING), tmp_path / "out", target="linux-arm64")
    assert not list(tmp_path.iterdir())


def test_instruction_sets_are_ordered_best_first():
    platform = PLATFORMS["linux-x86_64"]
    targets = platform.targets(["portable", "avx512", "avx2", "avx512+avx512vnni", "avx2"])
    assert [(target.name, bool(target.byte_dot)) for target in targets] == [
        ("avx512", True),
        ("avx512", False),
        ("avx2", False),
        ("portable", False),
    ]
    for wrong, message in ("neon", "has no instruction set"), ("avx2+dotprod", "has no optional feature"):
        with pytest.raises(TypeError, match=message):
            platform.targets([wrong])


def test_a_library_can_look_for_every_feature_that_its_code_may_use():
    for platform in PLATFORMS.values():
        for kind in detection.kinds_over(platform.baseline).values():
            features = (kind.required_features | kind.optional_features) - platform.baseline.required_features
            assert features <= {*probing.FEATURES, *probing.HARMLESS}


def test_the_header_has_every_status():
    header = (files("webnn.backends.library") / "model.h").read_text()
    assert dict(re.findall(r"MODEL_(\w+) = (\d)", header)) == {status.name: str(status.value) for status in Status}


@pytest.mark.parametrize(
    "text, samples, error, message",
    [
        (SQUEEZING, [], webnn.NotSupportedError, r"Squeeze.*depends on n; give sample inputs"),
        (BRANCHING, [], webnn.NotSupportedError, "known: an output depends on c; give sample inputs"),
        (NEGATING, [{"x": floats(3)}], TypeError, "it needs 2 axes"),
        (
            "g (float[2] x) => (seq(float[2]) y) { y = SequenceConstruct (x) }",
            [],
            webnn.NotSupportedError,
            "only tensors",
        ),
    ],
)
def test_what_cannot_be_compiled_is_refused_with_the_reason(text, samples, error, message):
    with pytest.raises(error, match=message):
        bundle_of(read(text), [], samples)


def test_variants_share_their_weights(tmp_path):
    text = "g (float[n, 256] x) => (float[] y) { p = MatMul (x, w)  y = Squeeze (p) }"
    model = webnn.load(saved_model(tmp_path / "m.onnx", text, w=floats(256, 256)), webnn.create_context("reference"))
    bundle = bundle_of(model, [detection.host_target()], [{"x": floats(rows, 256)} for rows in (0, 2, 3)])
    assert len(bundle.entries) == 2
    assert Weights(bundle).size < 1.1 * 4 * 256 * 256


@pytest.mark.full
def test_the_command_writes_a_folder_whose_example_runs(tmp_path, capsys):
    package("ziglang")
    path, out = saved_model(tmp_path / "m.onnx", SQUEEZING), tmp_path / "a folder" / "out"
    np.savez(tmp_path / "wide.npz", x=floats(2, 5))
    command = ["compile", str(path), "-o", str(out), "--json"]
    assert main(command) == 1 and "give sample inputs" in capsys.readouterr().err
    assert main([*command, "--shape", "x=1x3", "--sample", str(tmp_path / "wide.npz")]) == 0
    written = [name.rpartition("/")[2] for name in json.loads(capsys.readouterr().out)["files"]]
    assert written == ["example.c", "libmodel.so", "model.h", "model.py", "model.weights"]
    assert output_of(build(out, "example.c"), tmp_path) == "y [3] -1 -0.875 -0.75\n"
    assert imported(out).load().run({"x": floats(4, 4)})["y"].shape == (4, 4)
    assert main([*command, "--dim", "n=1", "--dim", "m=1"]) == 0
    assert output_of(build(out, "example.c"), tmp_path) == "y [] -1\n"


@pytest.mark.full
def test_libraries_of_two_names_link_into_one_program(tmp_path):
    compiled(read(NEGATING), tmp_path, name="first", dimensions={"n": 7})
    compiled(read("g (int32 a, int32 b) => (int32 c) { c = Add (a, b) }"), tmp_path, name="second")
    (tmp_path / "both.c").write_text("""#include <stdio.h>
        #include "first.h"
        #include "second.h"
        int main(void) {
            first_instance *a; second_instance *b; first_port port;
            if (first_create(0, 2, &a) || second_create(0, 2, &b) || first_describe_input(0, &port)) return 1;
            printf("%d %d %d", (int)port.shape[0], (int)second_input_count(), SECOND_OUTPUTS);
            return 0;
        }""")
    assert output_of(build(tmp_path, "both.c", libraries=["first", "second"]), tmp_path) == "7 2 1"
    assert output_of(build(tmp_path, "second_example.c", libraries=["second"]), tmp_path) == "c [] 2\n"


@pytest.mark.full
def test_names_from_the_model_stay_text(tmp_path):
    names = ['*/ "\n#error ??/', "@@inputs {} %s \\", "model_é\x01\U0001f600'''"]
    builder = webnn.MLGraphBuilder(webnn.create_context("reference"))
    x = builder.input(names[0], [names[1], 2])
    graph = builder.build({names[2]: builder.reshape(x, [2, 2], label=names[1])})
    model = imported(compiled(graph, tmp_path)).load()
    assert model.inputs[names[0]].shape == (names[1], 2)
    assert list(model.run({names[0]: floats(2, 2)})) == [names[2]]
    with pytest.raises(TypeError, match=re.escape(names[1])):
        model.run({names[0]: floats(3, 2)})
    assert output_of(build(tmp_path, "example.c"), tmp_path).startswith(f"{names[2]} [2, 2] -1 ")


@pytest.mark.full
def test_a_long_message_is_cut(tmp_path):
    builder = webnn.MLGraphBuilder(webnn.create_context("reference"))
    model = imported(compiled(builder.build({"y": builder.neg(builder.input("x" * 5000, [2]))}), tmp_path)).load()
    with pytest.raises(TypeError, match=r'^input "x{2040}$'):
        model.run({})


@pytest.mark.full
def test_compiling_again_gives_the_same_bytes(tmp_path):
    first, second = (compiled(parse(NEGATING), tmp_path / name) for name in ("first", "second"))
    assert all(file.read_bytes() == (second / file.name).read_bytes() for file in first.iterdir())
