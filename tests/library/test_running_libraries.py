"""A compiled library gives what `cpu` gives, and an error for whatever goes wrong. These call it through `model.py`."""

import ctypes
import gc
import mmap
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import fuzzing, processes
from support.libraries import assert_same, compiled, imported, loaded
from support.onnx_text import floats, parse
from support.programs import package
from support.random_graphs import random_case

import webnn
from webnn.api.graph import MLGraph
from webnn.compiler.machine.standalone import MOST_AXES, Status
from webnn.compiler.machine.standalone.weights import PIECE_BYTES
from webnn.ir import Signature

pytestmark = pytest.mark.full
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def network(seed=0):
    """Its weights take several pieces, and a few rows are enough for threads to share it."""
    model = parse("""g (int64[batch, length] ids, float[batch, length] scale) => (float[] y, int64[] sizes)
        <int64[1] last = {2}> {
            [lookup] rows = Gather (table, ids)
            factors = Unsqueeze (scale, last)
            scaled = Mul (rows, factors)
            y = MatMul (scaled, weights)
            sizes = Shape (y)
        }""")
    from onnx.numpy_helper import from_array

    arrays = {"table": floats(2000, 256, seed=seed), "weights": floats(256, 500, seed=seed + 1)}
    model.graph.initializer.extend(from_array(array, name) for name, array in arrays.items())
    return model


def feeds(batch=1, length=5):
    ids = np.random.default_rng(length).integers(-2000, 2000, (batch, length))
    return {"ids": ids, "scale": floats(batch, length)}


@pytest.fixture(scope="module")
def cpu():
    return webnn.load(network())


@pytest.fixture(scope="module")
def folder(cpu, tmp_path_factory):
    return compiled(cpu, tmp_path_factory.mktemp("library"), instruction_set="native")


@pytest.fixture(scope="module")
def module(folder):
    return imported(folder)


@pytest.fixture(scope="module")
def model(module):
    return module.load(threads=2)


@pytest.mark.parametrize("threads", [None, 1, 2, 5])
def test_named_sizes_give_the_bits_that_cpu_gives(cpu, module, threads):
    model = module.load(threads)
    for sizes in (1, 5), (3, 70), (0, 4), (2, 0), (1, 300), (1, 1):
        assert_same(model.run(feeds(*sizes)), cpu.run(feeds(*sizes)))


def test_it_describes_its_inputs_and_outputs(model):
    assert model.inputs["ids"] == ("int64", ("batch", "length"), False, False)
    assert {name: port.shape for name, port in model.outputs.items()} == {"y": ("batch", "length", 500), "sizes": (3,)}


def test_outputs_are_a_list_of_names(model):
    for outputs in "y", iter(["y"]), model.new_state():
        with pytest.raises(TypeError, match="outputs must be a list of names"):
            model.run(feeds(), outputs)


def test_inputs_may_be_lists_views_and_read_only(cpu, model):
    given = feeds(4, 6)
    given["scale"].flags.writeable = False
    for ids in given["ids"].tolist(), np.asfortranarray(given["ids"]), given["ids"].astype(">i8"):
        assert_same(model.run({**given, "ids": ids}, ["y"]), cpu.run(given, ["y"]))


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"scale": None}, r'input "scale" is missing; it must be float32\[batch, length\]'),
        ({"other": 1}, 'there is no input named "other"'),
        ({"ids": np.ones((1, 5), np.int32)}, 'input "ids" is int32, but must be int64'),
        ({"ids": [[0.5] * 5]}, "has values that int64 cannot hold"),
        ({"ids": [[1, 2], [3]]}, 'input "ids" is not an array'),
        ({"ids": np.ones(5, np.int64)}, r"has the shape \[5\], but must be int64\[batch, length\]: it needs 2 axes"),
        ({"ids": np.ones([1] * 9, np.int64)}, "has 9 axes"),
        ({"scale": floats(1, 4)}, r'\[1, 4\].*: axis 1 must have size 5, as length is in "ids"$'),
        ({"ids": np.ones((0, 2**31), np.int64)}, "axis 1 must have a size from 0 to 2147483647"),
    ],
)
def test_inputs_that_do_not_fit_are_named(cpu, model, changes, message):
    with pytest.raises(TypeError, match=message) as caught:
        model.run({**feeds(), **changes})
    assert caught.value.status == Status.BAD_INPUT
    assert_same(model.run(feeds()), cpu.run(feeds()))


@pytest.mark.parametrize("index", [2000, -2001, -(2**63), 2**63 - 1])
def test_a_bad_index_gives_the_message_of_cpu(cpu, model, index):
    given = feeds(2, 40)
    given["ids"][0, :2] = 1999, -2000
    model.run(given)
    given["ids"][1, 30] = index
    with pytest.raises(webnn.OperationError) as expected:
        cpu.run(given)
    with pytest.raises(IndexError) as caught:
        model.run(given)
    assert (caught.value.status, str(caught.value)) == (Status.BAD_INDEX, str(expected.value))


def test_a_condition_on_sizes_gives_the_message_of_cpu(tmp_path):
    cpu = webnn.load(parse('g (float[n] x) => (float[] y) <int64[2] s = {-1, 3}> { ["a {} b"] y = Reshape (x, s) }'))
    model = loaded(cpu, tmp_path)
    assert model.run({"x": floats(6)})["y"].shape == (2, 3)
    with pytest.raises(TypeError) as expected:
        cpu.run({"x": floats(7)})
    with pytest.raises(TypeError) as caught:
        model.run({"x": floats(7)})
    assert str(caught.value) == str(expected.value)


def test_sizes_beyond_memory_are_an_error(tmp_path):
    source = parse("g (int64[2] s) => (float[] y) { zeros = ConstantOfShape (s)  y = Softmax (zeros) }")
    model = loaded(source, tmp_path)
    with pytest.raises(MemoryError, match="not enough memory for 4503599627370496 bytes"):
        model.run({"s": [2**25, 2**25]})
    with pytest.raises(RuntimeError, match="does not fit in 64 bits"):
        model.run({"s": [2**31 - 1, 2**31 - 1]})
    assert model.run({"s": [1, 2]})["y"].tolist() == [[0.5, 0.5]]


def test_loops_and_sizes_that_data_decides(tmp_path):
    cpu = webnn.load(
        parse("""g (int64 count, float[n] x) => (float[] last, float[] each, int64[] places) {
            last, each = Loop (count, , x) <body = f (int64 i, bool c, float[n] v) => (bool d, float[] w, float[] s) {
                d = Identity (c)  w = Add (v, x)  s = Neg (w) }>
            places = NonZero (x)
        }""")
    )
    model = loaded(cpu, tmp_path, instruction_set="native")
    for count, x in (3, [0, 1, 2]), (0, [5]), (700, [0] * 40), (1, []):
        assert_same(model.run({"count": count, "x": x}), cpu.run({"count": count, "x": x}))


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs(seed, tmp_path):
    def engine(graph, options):
        model = loaded(MLGraph(webnn.create_context("reference"), graph), tmp_path, precision=options.precision)
        types = Signature.of(graph).outputs

        def run(feeds):
            try:
                return {name: array.view(types[name].dtype.numpy) for name, array in model.run(feeds).items()}
            except RuntimeError as error:
                raise webnn.OperationError from error

        return run

    package("ziglang")
    assert fuzzing.fault(random_case(seed), engine) is None


# Callers and memory


def test_callers_run_at_once_and_each_has_its_own_error(cpu, model):
    def call(number):
        given = feeds(1, 1 + number % 40)
        if number % 3:
            return assert_same(model.run(given), cpu.run(given))
        given["ids"][0, 0] = 5000 + number
        with pytest.raises(IndexError, match=f"index {5000 + number} "):
            model.run(given)

    with ThreadPoolExecutor(6) as pool:
        assert len(list(pool.map(call, range(240)))) == 240


def test_outputs_stay_as_they_were_and_outlive_their_model(cpu, module):
    model = module.load(2)
    kept = {length: model.run(feeds(1, length))["y"][0] for length in (50, 51, 52, 49, 53, 48)}
    for _ in range(8):
        model.run(feeds(1, 47))
    del model
    gc.collect()
    for length, rows in kept.items():
        assert np.array_equal(rows, cpu.run(feeds(1, length))["y"][0])


def test_models_of_two_libraries_share_a_process(cpu, model, tmp_path):
    other = webnn.load(network(seed=5))
    second = loaded(other, tmp_path, instruction_set="native")
    assert_same(second.run(feeds()), other.run(feeds()))
    assert_same(model.run(feeds()), cpu.run(feeds()))


def _come_and_go(folder):
    module = imported(folder)

    def use():
        model = module.load(3)
        model.run(feeds(2, 200), state=model.new_state())
        with pytest.raises(IndexError):
            model.run({**feeds(2, 200), "ids": np.full((2, 200), 9999)})

    def held():
        gc.collect()
        counts = [len(os.listdir(f"/proc/self/{kind}")) for kind in ("task", "fd")]
        with open("/proc/self/statm") as file:
            return counts, int(file.read().split()[0]) * mmap.PAGESIZE

    for _ in range(3):
        use()
    counts, size = held()
    for _ in range(100):
        use()
    assert held()[0] == counts and held()[1] - size < 8 << 20


def _starve(folder):
    import resource

    module, given = imported(folder), feeds(100, 1000)
    model, expected = module.load(2), module.load(1).run(feeds())
    with open("/proc/self/statm") as file:
        resource.setrlimit(resource.RLIMIT_AS, (int(file.read().split()[0]) * mmap.PAGESIZE + (30 << 20), -1))
    with pytest.raises(MemoryError, match="not enough memory"):
        model.run(given)
    with pytest.raises(MemoryError, match="no room for 1000 threads"):
        module.load(1000)
    assert_same(model.run(feeds()), expected)


def _fork(folder):
    module = imported(folder)
    model, unused = module.load(3), module.load(3)
    expected = model.run(feeds(2, 90))["y"].copy()
    threading.Thread(target=lambda: [model.run(feeds(2, 90)) for _ in range(200)]).start()
    if (child := os.fork()) == 0:
        del unused
        is_right = np.array_equal(model.run(feeds(2, 90))["y"], expected)
        os._exit(0 if is_right and len(os.listdir("/proc/self/task")) == 3 else 1)
    assert os.waitpid(child, 0)[1] == 0


@on_linux
@pytest.mark.parametrize("function", [_come_and_go, _starve, _fork])
def test_in_a_new_process(folder, function):
    processes.run(function, str(folder), OPENBLAS_NUM_THREADS=1)


def test_the_folder_needs_only_numpy(cpu, folder, tmp_path):
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["webnn", "llvmlite", "onnx", "ml_dtypes"]))
sys.path.insert(0, {str(shutil.copytree(folder, tmp_path / "déplacé", copy_function=shutil.copy))!a})
import model
print(model.load(threads=2).run({{"ids": [[7]], "scale": [[2]]}})["y"][0, 0, 3].item())"""
    printed = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, check=True).stdout
    assert float(printed) == cpu.run({"ids": [[7]], "scale": [[2]]})["y"][0, 0, 3]


# Weights


def refusal(module, path, content=None):
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(module.ModelError) as caught:
        module.load(2, path)
    assert caught.value.status == Status.BAD_WEIGHTS
    return str(caught.value)


def test_any_bit_that_is_damaged_is_found(module, folder, tmp_path):
    whole = (folder / "model.weights").read_bytes()
    rng = np.random.default_rng(0)
    for at in 0, 40, 64, PIECE_BYTES - 1, PIECE_BYTES, len(whole) - 1, *rng.integers(64, len(whole), 10):
        damaged = bytearray(whole)
        damaged[at] ^= 1 << rng.integers(8)
        assert "damaged" in refusal(module, tmp_path / "weights", damaged)
    (tmp_path / "wéights").write_bytes(whole)
    module.load(2, tmp_path / "wéights")


def test_weights_that_are_missing_cut_or_another_models_are_refused(module, folder, tmp_path):
    whole = (folder / "model.weights").read_bytes()
    assert "cannot open" in refusal(module, tmp_path / "absent")
    assert "cannot open" in refusal(module, tmp_path)
    for content in b"", whole[:-1], whole + b"\0":
        assert f"have {len(content)} bytes" in refusal(module, tmp_path / "weights", content)
    other = compiled(network(seed=9), tmp_path / "other", instruction_set="native") / "model.weights"
    assert other.stat().st_size == len(whole)
    assert "belong to another model" in refusal(module, other)


# What only a caller in C can get wrong


def test_the_c_functions_check_their_arguments(module, folder):
    library, handle = module._library(), ctypes.c_void_p()
    weights = np.fromfile(folder / "model.weights", np.uint8)
    data, inputs, outputs = np.zeros(1, np.int64), *np.zeros((2, 2, 3 + MOST_AXES), np.int64)

    def call(name, *arguments):
        words = (ctypes.c_int64(each.ctypes.data if isinstance(each, np.ndarray) else each) for each in arguments)
        return library[f"model_{name}"](*words), module._function("last_error")().decode()

    result = ctypes.addressof(handle)
    assert call("create", 0, 1, 0) == (Status.BAD_ARGUMENT, "result must not be null")
    assert call("create", 0, -1, result)[0] == call("create", 0, 1025, result)[0] == Status.BAD_ARGUMENT
    assert call("create_from_memory", 0, 0, 1, result) == (Status.BAD_ARGUMENT, "weights must not be null")
    assert call("create_from_memory", weights, 7, 1, result)[0] == Status.BAD_WEIGHTS and not handle
    assert call("create_from_memory", weights, weights.size, 2, result)[0] == Status.OK
    assert call("describe_input", 2, outputs) == (Status.BAD_ARGUMENT, "the index is 2, but there are 2")
    assert call("describe_output", -1, outputs)[0] == Status.BAD_ARGUMENT
    for arguments in (0, 0, inputs, outputs), (handle.value, 0, 0, outputs), (handle.value, 0, inputs, 0):
        assert call("run", *arguments)[0] == Status.BAD_ARGUMENT

    address = data.ctypes.data
    inputs[1, :5] = address, 1, 2, 1, 1
    for words, message in [
        ((0, 7, 2, 1, 1), '"ids" has no data'),
        ((address, 99, 2, 1, 1), '"ids" is of an unknown type'),
        ((address, 6, 2, 1, 1), '"ids" is int32'),
        ((address, 7, -1, 1, 1), "has a rank of -1"),
        ((address, 7, 9, 1, 1), "has a rank of 9"),
        ((address, 7, 2, -1, 1), "has the shape [-1, 1]"),
    ]:
        inputs[0, :5], outputs[:] = words, 1
        status, text = call("run", handle.value, 0, inputs, outputs)
        assert status == Status.BAD_INPUT and message in text and not outputs.any()
    inputs[0, 3] = 1
    assert call("run", handle.value, 0, inputs, outputs)[0] == Status.OK and outputs[0, 5] == 500
    for _ in range(2):
        call("release", handle.value, outputs, 2)
    for name, argument in ("destroy", handle.value), ("destroy", 0), ("destroy_state", 0):
        call(name, argument)
