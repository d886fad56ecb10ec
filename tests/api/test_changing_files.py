"""A loaded model stays the model that was loaded, whatever happens to its files."""

import gc
import os
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import processes
from support.onnx_text import parse

import webnn
import webnn.onnxruntime as ort
from webnn.backends.cpu import CpuBackend
from webnn.importers import held, model_files
from webnn.runtime.workspace import Workspace

on_posix = pytest.mark.skipif(os.name != "posix", reason="is about POSIX descriptors and mappings")

WIDTH = 160  # The weights are then too large to be held in memory.
JOINED = f"""g (float[n, {WIDTH}] a, float[n, {WIDTH}] b) => (float[?, {WIDTH}] y) {{
    both = Concat<axis=0>(a, b)
    y = MatMul(both, w)
}}"""


def proto_of(value, text=JOINED):
    model = parse(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full((WIDTH, WIDTH), value, np.float32), "w"))
    return model


def save(folder, value, external):
    """Gives the model's path, and that of the file with its weights."""
    folder.mkdir()
    onnx.save(proto_of(value), path := folder / "model.onnx", save_as_external_data=external, location="weights")
    return path, folder / "weights" if external else path


def weight(model, rows=1):
    """Any other number of rows than 1 clashes, and so needs a variant."""
    y = model.run({"a": np.ones((1, WIDTH), "f"), "b": np.ones((rows, WIDTH), "f")})["y"]
    (value,) = np.unique(y / WIDTH)
    return value


def overwrite(path, newer):
    status = path.stat()
    with path.open("r+b") as file:
        file.write(newer.read_bytes())
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


HARMLESS = {
    "replace": lambda path, newer: newer.replace(path),
    "delete": lambda path, newer: shutil.rmtree(path.parent),
    "rewrite alike": lambda path, newer: path.write_bytes(path.read_bytes()),
}
HARMFUL = {
    "overwrite": overwrite,
    "truncate": lambda path, newer: os.truncate(path, 0),
    "shorten": lambda path, newer: os.truncate(path, path.stat().st_size - 2),
}


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WEBNN_CACHE", str(tmp_path / "cache"))


@pytest.fixture(params=[False, True], ids=["one file", "external"])
def files(request, tmp_path):
    """The model, the file with its weights, and another such file."""
    return *save(tmp_path / "old", 2, request.param), save(tmp_path / "new", 7, request.param)[1]


def loaded(path, how):
    context = webnn.create_context("reference" if how == "reference" else "cpu")
    if how == "warm":
        webnn.load(path, context)
    return webnn.load(path, context)


@pytest.mark.parametrize("how", ["cold", "warm", "reference"])
@pytest.mark.parametrize("change", HARMLESS)
def test_replacing_and_deleting_are_harmless(files, change, how, tmp_path, monkeypatch):
    path, weights, newer = files
    monkeypatch.chdir(path.parent)
    model = loaded(path.name, how)
    monkeypatch.chdir(tmp_path)
    HARMLESS[change](weights, newer)
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)
    assert set(model.files) == {path, weights}
    assert [weight(model), weight(model, 2), weight(pickle.loads(pickle.dumps(model)))] == [2, 2, 2]
    assert model.explain().placements
    webnn.export(model, exported := tmp_path / "exported.onnx")
    assert weight(loaded(exported, "reference")) == 2


@pytest.mark.parametrize("how", ["cold", "warm"])
@pytest.mark.parametrize("change", HARMFUL)
@on_posix
def test_writing_in_place_is_named_when_the_file_is_needed(files, change, how):
    path, weights, newer = files
    model, original = loaded(path, how), weights.read_bytes()
    gc.collect()  # The importer's copy would still serve.
    HARMFUL[change](weights, newer)
    assert weight(model) == 2
    for use in lambda: weight(model, 2), lambda: model.graph, model.explain:
        with pytest.raises(webnn.OperationError, match=f"{weights.name} has changed since it was loaded"):
            use()
    weights.write_bytes(original)
    assert weight(model, 2) == 2


@pytest.mark.parametrize("backend", ["reference", "cpu", pytest.param("onnxruntime", marks=pytest.mark.full)])
@pytest.mark.parametrize("change", HARMFUL)
def test_what_has_been_imported_no_longer_depends_on_the_file(files, change, backend):
    path, weights, newer = files
    model = webnn.load(path, webnn.create_context(backend))
    graph = model.graph
    HARMFUL[change](weights, newer)
    assert [weight(model), weight(model, 2), graph.nodes[-1]["b"].array.max()] == [2, 2, 2]


def test_a_file_may_be_truncated_while_it_compiles(files, monkeypatch):
    path, weights, _ = files
    compile = CpuBackend.compile
    monkeypatch.setattr(CpuBackend, "compile", lambda *given: os.truncate(weights, 0) or compile(*given))
    assert weight(webnn.load(path)) == 2


def test_a_file_that_is_written_while_it_is_read_is_refused(files, monkeypatch):
    path, weights, _ = files
    mapping_of = held.mapping_of

    def append_and_map(*given):
        with weights.open("ab") as file:
            file.write(b"more")
        return mapping_of(*given)

    monkeypatch.setattr(held, "mapping_of", append_and_map)
    with pytest.raises(webnn.OperationError, match="has changed while it was being read"):
        webnn.load(path)


@pytest.mark.parametrize("how", ["cold", "warm"])
def test_external_data_that_only_a_variant_reads_is_held_too(tmp_path, how):
    text = f"""g (float[1, {WIDTH}] x, int64[1] axes) => (float[] y) {{
        kept = Unsqueeze(x, axes)
        y = MatMul(kept, w)
    }}"""
    onnx.save(proto_of(2, text), path := tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    assert model_files(path) == [path, tmp_path / "weights"]
    model = loaded(path, how)
    (tmp_path / "weights").unlink()
    assert model.run({"x": np.ones((1, WIDTH), "f"), "axes": [0]})["y"].max() == 2 * WIDTH


def test_external_data_that_nothing_reads_may_be_missing(tmp_path):
    model = proto_of(2, "g (float[1] x) => (float[1] y) { y = Neg(x) }")
    onnx.save(model, path := tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    (tmp_path / "weights").unlink()
    assert loaded(path, "warm").run({"x": [1]})["y"].tolist() == [-1]


@pytest.mark.parametrize("change", ["replace", "delete", "overwrite", "truncate"])
def test_a_pickle_never_gives_another_model(files, change):
    path, weights, newer = files
    pickled = pickle.dumps(loaded(path, "reference"))
    assert len(pickled) < 4096
    assert weight(pickle.loads(pickled)) == 2
    (HARMLESS | HARMFUL)[change](weights, newer)
    with pytest.raises(webnn.OperationError, match=f"{weights.name} has changed"):
        pickle.loads(pickled)


@pytest.mark.parametrize("kind", ["proto", "bytearray", "memoryview"])
def test_the_caller_may_change_what_it_passed(kind):
    proto, data = proto_of(2), bytearray(proto_of(2).SerializeToString())
    model = loaded({"proto": proto, "bytearray": data, "memoryview": memoryview(data)}[kind], "reference")
    proto.graph.initializer[0].raw_data = proto_of(7).graph.initializer[0].raw_data
    data[:] = proto.SerializeToString()
    assert [weight(model), weight(model, 2), weight(pickle.loads(pickle.dumps(model)))] == [2, 2, 2]


def test_a_session_describes_the_model_that_it_loaded(files, monkeypatch):
    path, _, _ = files
    compile = CpuBackend.compile
    monkeypatch.setattr(CpuBackend, "compile", lambda *given: path.unlink() or compile(*given))
    assert [arg.name for arg in ort.InferenceSession(path).get_inputs()] == ["a", "b"]


@pytest.mark.parametrize("count", [4, 1 << 16])
def test_safetensors_may_change_once_they_are_loaded(context, builder, tmp_path, count):
    header = f'{{"w": {{"dtype": "F32", "shape": [{count}], "data_offsets": [0, {4 * count}]}}}}'.ljust(120).encode()
    (path := tmp_path / "w.safetensors").write_bytes(np.uint64(120).tobytes() + header + np.ones(count, "f").tobytes())
    weights = builder.load_safetensors(path)
    path.write_bytes(bytes(path.stat().st_size))
    assert context.compute(builder.build({"y": weights["w"] + builder.input("x", [])}), {"x": 1})["y"].min() == 2


@pytest.mark.parametrize("how", ["cold", "warm"])
def test_a_huge_table_outlives_its_file(tmp_path, monkeypatch, how):
    monkeypatch.setattr("webnn.compiler.planning.assembler._MOST_COPIED_BYTES", 1 << 22)
    table = np.arange(1 << 21, dtype=np.int32).reshape(-1, 64)
    text = "m (int64[n] i) => (int32[n, 64] y) { y = Gather(t, i) }"
    model = loaded(processes.saved_model(tmp_path / "table.onnx", text, t=table), how)
    (tmp_path / "table.onnx.data").write_bytes(bytes(table.nbytes))
    np.testing.assert_array_equal(model.run({"i": [-1, 5]})["y"], table[[-1, 5]])


@pytest.mark.parametrize("locks", [False, True])
def test_the_copy_lies_in_memory_if_there_is_no_temporary_folder(files, monkeypatch, locks):
    monkeypatch.setattr(tempfile, "tempdir", str(files[0].parent / "absent"))
    monkeypatch.setattr(held, "_MAPPING_LOCKS", locks)
    assert weight(loaded(files[0], "reference"), 2) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="needs the list of mappings")
@pytest.mark.parametrize("locks", [False, True])
def test_a_file_is_let_go_at_once_where_a_mapping_locks_it_and_otherwise_with_the_model(files, monkeypatch, locks):
    path, weights, _ = files
    monkeypatch.setattr(held, "_MAPPING_LOCKS", locks)
    with webnn.load(path) as model:
        assert (str(weights) in Path("/proc/self/maps").read_text()) != locks
        assert weight(model, 2) == 2
    gc.collect()
    assert str(weights) not in Path("/proc/self/maps").read_text()


def load_with_few_descriptors(many_files, table):
    import resource

    resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
    for backend in "cpu", "cpu", "reference":
        print(webnn.load(many_files, webnn.create_context(backend)).run({"x": 0})["y"].max())
    models = [webnn.load(table) for _ in range(40)]
    print(sum(model.run({"i": [3]})["y"].max() for model in models))


@on_posix
def test_files_and_models_outnumber_descriptors(tmp_path):
    names = [f"w{number}" for number in range(40)]
    model = parse(f"g (float x) => (float[?] y) {{ y = Sum(x, {', '.join(names)}) }}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.ones(20_000, "f"), name) for name in names)
    onnx.save(model, path := tmp_path / "many.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    text = "m (int64[n] i) => (int32[n, 64] y) { y = Gather(t, i) }"
    table = processes.saved_model(tmp_path / "table.onnx", text, t=np.ones((1 << 14, 64), np.int32))
    assert list(map(float, processes.run(load_with_few_descriptors, str(path), str(table)).split())) == [40] * 4


def test_sizes_that_clash_raise_nothing_on_the_way_to_their_variant(monkeypatch):
    monkeypatch.setattr(Workspace, "convert_and_dispatch", lambda *_: pytest.fail("this explains a misfit by raising"))
    model = webnn.load(proto_of(2))
    assert [weight(model, rows) for rows in (2, 1, 3)] == [2, 2, 2]
    assert len(model.executables) == 2
