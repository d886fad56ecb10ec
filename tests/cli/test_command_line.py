import json
import subprocess
import sys

import numpy as np
import onnx
import onnx.parser
import pytest

from webnn.cli import main

HEADER = '<ir_version: 10, opset_import: ["" : 21]>'
X, Y = np.float32([[1, 2], [3, 4]]), np.float32([10, 20])


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("m (float[n, 2] x, float[2] y) => (float[n, 2] sum, float[n, 2] file) { sum = Add(x, y) file = Mul(x, y) }")


def save(text):
    onnx.save(onnx.parser.parse_model(HEADER + text), "m.onnx")


@pytest.fixture
def webnn(capsys):
    def call(*arguments, status=0):
        try:
            code = main(arguments)
        except SystemExit as exit:
            code = exit.code
        out, err = capsys.readouterr()
        assert code == status, err
        return json.loads(out) if "--json" in arguments else err if status in (1, 2) else out

    return call


@pytest.fixture
def input_files(tmp_path):
    np.save("x.npy", X)
    np.save("other.npy", Y)
    np.savez("both.npz", x=X, y=Y)
    np.save("wide.npy", X.astype(np.int64))
    (tmp_path / "both.json").write_text(json.dumps({"x": X.tolist(), "y": [10, 20]}), "utf-8-sig")
    (tmp_path / "twice.json").write_text('{"y": [1, 2], "y": [3, 4]}')
    (tmp_path / "set").mkdir()
    for position, array in enumerate([X, Y]):
        onnx.save_tensor(onnx.numpy_helper.from_array(array), f"set/input_{position}.pb")
    onnx.save_tensor(onnx.numpy_helper.from_array(Y, "y"), "named.pb")
    header = json.dumps({"y": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}}).encode()
    (tmp_path / "y.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + Y.tobytes())
    for suffix in "npy", "npz", "json", "pb", "safetensors":
        (tmp_path / f"bad.{suffix}").write_text("rubbish")


@pytest.mark.usefixtures("input_files")
@pytest.mark.parametrize(
    "sources",
    [
        "both.npz", "both.json", "set", "x.npy y=other.npy", "x.npy named.pb", "x=both.npz y.safetensors",
        "x=[[1,2],[3,4]] y=[10,20]", '{"x":[[1,2],[3,4]],"y":[1e1,20]}',
    ],
)  # fmt: skip
def test_inputs_come_from_every_format(sources, webnn):
    result = webnn("run", "m.onnx", "--json", *(f"--input={source}" for source in sources.split()))
    assert result["outputs"]["sum"] == {"data_type": "float32", "shape": [2, 2], "values": [[11, 22], [13, 24]]}


@pytest.mark.usefixtures("input_files")
@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("absent.onnx", 1, "there is no file at"),
        ("both.json", 1, "is not an ONNX or TensorFlow Lite model"),
        ("m.onnx -i absent.npy", 1, "there is no input file at absent.npy"),
        *((f"m.onnx -i x=bad.{suffix}", 1, f"bad.{suffix}") for suffix in ["npy", "npz", "json", "pb", "safetensors"]),
        ("m.onnx -i twice.json", 1, '"y" more than once'),
        ("m.onnx -i x=data.csv", 2, "neither JSON nor a file that ends in .npy"),
        ("m.onnx -i other.npy", 2, "put NAME= before it, with one of x, y"),
        ("m.onnx -i xx=x.npy", 2, 'there is no input named "xx"'),
        ("m.onnx -i x=wide.npy", 2, "is int64, but must be float32"),
        ("m.onnx -i y=[1,2,3]", 2, "axis 0 must have size 2"),
        ("m.onnx -i y=[1,null]", 2, "not list that holds None"),
        ("m.onnx -i both.npz -i x.npy", 2, '"x" is given twice'),
        ("m.onnx -i x.npy --dim n=3", 2, "axis 0 must have size 3"),
        ("m.onnx --dim batch=3", 2, "no dimension named batch; it has n"),
        ("m.onnx --dim n", 2, "is not like batch=1"),
        ("m.onnx --shape x=2x3", 2, "axis 1 must have size 2"),
        ("m.onnx --output total", 2, "the outputs are sum, file"),
        ("m.onnx --save out.npy", 2, "holds one array"),
        ("m.onnx --save out.txt", 2, "must end in .npz"),
        ("m.onnx --threads 0", 2, "must be at least 1"),
    ],
)
def test_mistakes_get_a_message_and_a_status(arguments, status, message, webnn):
    assert message in webnn("run", *arguments.split(), status=status)


def test_outputs_are_shown_and_saved(webnn):
    given = "run", "m.onnx", "-i", "x=[[1,2]]", "-i", "y=[10,20]"
    assert webnn(*given, "--save", "out.npz").splitlines() == [
        "sum   float32[1, 2]  11 22",
        "file  float32[1, 2]  10 40",
    ]
    webnn(*given, "--save", "out.npy", "--output", "sum")
    assert np.load("out.npz")["file"].tolist() == [[10, 40]]
    assert np.load("out.npy").tolist() == [[11, 22]]


def test_json_spells_out_what_is_not_finite(webnn):
    result = webnn("run", "m.onnx", "--json", "-i", "x=[[Infinity,1]]", "-i", "y=[0,1]")
    assert result["outputs"]["file"]["values"] == [["NaN", 1]]


def test_made_up_inputs_follow_the_options_and_repeat(webnn):
    def total(*options):
        return webnn("run", "m.onnx", "--json", *options)["outputs"]["sum"]

    assert [total(*options)["shape"][0] for options in ([], ["--dim", "n=3"], ["--shape", "x=5x2"])] == [1, 3, 5]
    assert total() == total() != total("--seed", "1")


def test_made_up_sizes_meet_the_conditions_of_the_graph(webnn):
    save("m (float[1, a] x, float[1, b] y) => (float[1, b] z) { twice = Concat <axis = 1> (x, x) z = Add(twice, y) }")
    assert webnn("run", "m.onnx", "--json")["outputs"]["z"]["shape"] == [1, 32]


def test_made_up_sizes_meet_the_conditions_within_a_branch(webnn):
    save("""m (bool c, float[1, a] x) => (float[] y) <int64[2] rows = {-1, 64}> {
        y = If (c) <then_branch = t () => (float[] r) { r = Reshape (x, rows) },
                    else_branch = e () => (float[] r) { r = Neg (x) }> }""")
    assert webnn("run", "m.onnx", "--json")["outputs"]["y"]["shape"] == [1, 64]


@pytest.mark.parametrize(
    ("shapes", "positions"),
    [([], 16), (["past_0=1x5x1"], 21), (["input_ids=1x101"], 117), (["input_ids=1x3", "attention_mask=1x3"], 3)],
)
def test_a_made_up_mask_covers_the_cache_and_the_new_tokens(webnn, shapes, positions):
    save(
        """m (float[1, n] input_ids, int64[1, total] attention_mask, float[1, p, 1] past_0)
            => (float[1, ?, 1] present_0, int64[1, total] mask) <int64[1] last = {2}> {
            new = Unsqueeze(input_ids, last)
            present_0 = Concat <axis = 1> (past_0, new)
            mask = Neg(attention_mask)
        }"""
    )
    outputs = webnn("run", "m.onnx", "-b", "reference", "--json", *(f"--shape={each}" for each in shapes))["outputs"]
    assert outputs["mask"]["shape"][1] == outputs["present_0"]["shape"][1] == positions


def test_inspect_describes_the_model(webnn):
    facts = webnn("inspect", "m.onnx", "--json")
    assert facts["inputs"]["x"] == {"data_type": "float32", "shape": ["n", 2]}
    assert (facts["dimensions"], facts["operators"]) == (["n"], {"add": 1, "mul": 1})
    assert "float32[7, 2] = add(%x, %y)" in webnn("inspect", "m.onnx", "--graph", "--dim", "n=7")


def test_every_command_takes_a_model_whose_inputs_decide_its_graph(webnn):
    save("m (float[2, 3] x, int64[1] axes) => (float[n] y) { y = ReduceSum <keepdims = 0> (x, axes) }")
    assert list(webnn("inspect", "m.onnx", "--json")["inputs"]) == ["x", "axes"]
    assert webnn("run", "m.onnx", "--json", "-i", "axes=[0]")["outputs"]["y"]["shape"] == [3]
    assert webnn("compare", "m.onnx", "--json")["agree"]


def test_bench_reports_its_runs(webnn):
    result = webnn("bench", "m.onnx", "--runs", "3", "--shape", "x=4x2", "--json")
    assert (result["runs"], result["inputs"]["x"]["shape"]) == (3, [4, 2])
    assert 0 < result["fastest_ms"] <= result["median_ms"] <= result["slowest_ms"]


def test_compare_names_the_first_nan(webnn):
    save("m (float[2] x) => (float[2] z) { [turn] a = Neg(x) [root] b = Sqrt(a) [last] z = Abs(b) }")
    assert "cpu agrees with reference" in webnn("compare", "m.onnx", "-i", "[-1,-4]")
    assert "The first NaN is in sqrt [root]" in webnn("compare", "m.onnx", "-i", "[-1,4]", status=3)


def test_help_loads_no_compiler_and_no_importer():
    script = "import sys, webnn.cli; webnn.cli.make_parser().format_help(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"llvmlite", "onnx", "tflite"} & set(modules)


def test_the_package_runs_as_a_module():
    result = subprocess.run([sys.executable, "-m", "webnn", "run", "absent.onnx"], capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert result.stderr.startswith("webnn: error: there is no file at")


def test_inspect_lists_the_initialisers_that_a_run_may_override(webnn):
    save("m (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> { y = Add(x, w) }")
    assert webnn("inspect", "m.onnx", "--json")["optional_inputs"] == {"w": {"data_type": "float32", "shape": [2]}}
    assert "8 bytes" in webnn("inspect", "m.onnx")


def test_html_may_come_before_the_model(webnn):
    assert webnn("inspect", "-b", "reference", "--html", "m.onnx") == "m.html\n"
    assert "MODEL" in webnn("inspect", "--html", status=2)
    assert "MODEL" in webnn("inspect", status=2)


def test_explain_takes_the_options_of_run(webnn):
    assert "0 moved" in webnn("explain", "m.onnx", "--threads", "2", "--precision", "bfloat16", "--no-fallback")
    assert "[sum]" in webnn("explain", "m.onnx", "--backend", "qnn", "--no-fallback", status=1)


def test_an_output_that_is_named_like_a_file_points_to_save(webnn):
    assert "--save" in webnn("run", "m.onnx", "--output", "results.npz", status=2)


@pytest.mark.parametrize("command", [("run", "--save"), ("profile", "--trace"), ("inspect", "--html")])
def test_a_missing_folder_is_noticed_before_the_work(webnn, command):
    assert 'there is no folder "absent"' in webnn(command[0], "m.onnx", command[1], "absent/out.json", status=2)
