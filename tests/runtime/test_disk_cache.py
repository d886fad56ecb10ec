import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from support import processes
from support.processes import saved_model

import webnn
from webnn.backends.cpu import CpuBackend
from webnn.cli import main
from webnn.compiler.isa.detection import host_features
from webnn.runtime import cache, trust

on_posix = pytest.mark.skipif(os.name != "posix", reason="is about POSIX permissions")
as_root = pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="needs to become other users")
BUILDER, STRANGER = 40001, 40002

PRODUCT = "m (float[n, 32] x) => (float[n, 32] y) { y = MatMul(x, w) }"
VARYING = "m (float[2, 3] x, int64[1] axes) => (float[] y) { y = ReduceSum <keepdims = 0> (x, axes) }"
X = np.ones((2, 32), np.float32)
OLD_NUMPY = np.lib.NumpyVersion(np.__version__) < "2.4.0"  # Then LLVM is asked about the processor.


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    webnn.load(saved_model(tmp_path / "first.onnx", PRODUCT, w=weights(1)))  # So that the step machine is loaded.
    monkeypatch.setenv("WEBNN_CACHE", str(place := tmp_path / "above" / "cache"))
    return place


@pytest.fixture
def model(tmp_path):
    return saved_model(tmp_path / "model.onnx", PRODUCT, w=weights(2))


@pytest.fixture
def compilations(monkeypatch):
    graphs, compile = [], CpuBackend.compile
    monkeypatch.setattr(CpuBackend, "compile", lambda backend, graph: graphs.append(graph) or compile(backend, graph))
    return graphs


def weights(value):
    return np.full((32, 32), value, np.float32)


def answer(path, **options):
    return float(webnn.load(path, webnn.create_context(**options)).run({"x": X})["y"][0, 0]) / 32


def print_answer_and_modules(path, feeds):
    (result,) = webnn.load(path).run(feeds).values()
    print(json.dumps([float(result.sum()), list(sys.modules)]))


@pytest.mark.parametrize("varying", [False, True], ids=["one graph", "variants"])
def test_a_warm_process_loads_no_compiler_and_no_importer(model, varying, tmp_path):
    path = saved_model(tmp_path / "varying.onnx", VARYING) if varying else model
    feeds = {"x": [[1] * 3] * 2, "axes": [1]} if varying else {"x": X.tolist()}
    cold, warm = (json.loads(processes.run(print_answer_and_modules, str(path), feeds)) for _ in range(2))
    assert cold[0] == warm[0] == (6 if varying else 64 * 64)
    heavy = {
        "llvmlite",
        "onnx",
        "ml_dtypes",
        "webnn.ops",
        "webnn.passes",
        "webnn.api.builder",
        "webnn.compiler.dsl",
    }
    assert "llvmlite" in cold[1]
    asks_llvm_for_features = OLD_NUMPY or (sys.platform != "linux" and "gfni" in host_features())
    assert not heavy.intersection(warm[1]) - ({"llvmlite"} if asks_llvm_for_features else set())


def test_each_variant_has_its_own_entry(tmp_path, compilations):
    path, x = saved_model(tmp_path / "varying.onnx", VARYING), np.arange(6, dtype=np.float32).reshape(2, 3)
    for axes in [0], [1, 0, 1], [1, 0]:
        model = webnn.load(path)
        for axis in axes:
            np.testing.assert_array_equal(model.run({"x": x, "axes": [axis]})["y"], x.sum(axis))
    assert len(compilations) == 2


@on_posix
def test_a_table_is_mapped_and_outlives_its_entry(tmp_path):
    table = np.arange(1 << 21, dtype=np.float32).reshape(-1, 64)
    path = saved_model(tmp_path / "table.onnx", "m (int64[n] i) => (float[n, 64] y) { y = Gather(t, i) }", t=table)
    webnn.load(path)
    model = webnn.load(path)
    cache.evict(room=-1)
    (mapped,) = model.executable.program.contents.values()
    assert (mapped.nbytes, mapped.flags.writeable, model.executable.program.constants.nbytes) == (
        table.nbytes,
        False,
        0,
    )
    np.testing.assert_array_equal(model.run({"i": [-1, 5]})["y"], table[[-1, 5]])


def test_saving_over_a_loaded_model_changes_nothing(tmp_path):
    table, text = np.ones((1 << 18, 64), np.int32), "m (int64[n] i) => (int32[n, 64] y) { y = Gather(t, i) }"
    model = webnn.load(saved_model(tmp_path / "table.onnx", text, t=table))
    (-table).tofile(tmp_path / "table.onnx.data")
    np.testing.assert_array_equal(model.run({"i": [-1, 5]})["y"], table[:2])


def test_a_huge_table_is_never_copied(tmp_path, monkeypatch):
    monkeypatch.setattr("webnn.compiler.planning.assembler._MOST_COPIED_BYTES", 1 << 22)
    table = np.arange(1 << 21, dtype=np.int32).reshape(-1, 64)
    path = saved_model(tmp_path / "table.onnx", "m (int64[n] i) => (int32[n, 64] y) { y = Gather(t, i) }", t=table)
    compiled, recalled = webnn.load(path), webnn.load(path)
    (used,) = compiled.executable.program.contents.values()
    assert np.may_share_memory(used, compiled.graph.nodes[-1]["input"].array)
    for model in compiled, recalled:
        np.testing.assert_array_equal(model.run({"i": [-1, 5]})["y"], table[[-1, 5]])


def test_one_entry_serves_every_thread_count(model, compilations):
    assert [answer(model, threads=count) for count in (1, 3, 2)] == [2] * 3
    assert len(compilations) == 1


def test_options_and_the_compiler_are_part_of_the_key(model, compilations, monkeypatch):
    assert [answer(model), answer(model), answer(model, cache_in_place=True)] == [2] * 3
    assert len(compilations) == 2
    monkeypatch.setattr(cache, "compiler_version", lambda: "another")
    assert (answer(model), len(compilations)) == (2, 3)


def test_changed_external_data_is_noticed_even_with_the_old_date(model):
    data = model.with_name("model.onnx.data")
    assert answer(model) == 2
    status = data.stat()
    data.write_bytes(weights(5).tobytes())
    os.utime(data, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert answer(model) == 5


@on_posix
def test_a_model_that_is_replaced_while_it_compiles_is_not_mistaken_for_the_new_one(model, monkeypatch):
    compile, newer = CpuBackend.compile, model.with_name("newer")
    newer.write_bytes(weights(7).tobytes())
    with monkeypatch.context() as patch:
        patch.setattr(CpuBackend, "compile", lambda *given: newer.replace(f"{model}.data") and compile(*given))
        assert answer(model) == 2
    assert answer(model) == 7


def test_no_damage_to_an_entry_goes_unnoticed():
    cache.store("key", ["text", np.arange(9), np.ones(70, np.uint8)])
    (path,) = cache.entries()
    whole = path.read_bytes()
    cut = [whole[:length] for length in range(0, len(whole), 7)]
    flipped = [whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :] for at in range(len(whole))]
    for damaged in [*cut, *flipped, whole + b"\0", b"\xff" * len(whole)]:
        path.write_bytes(damaged)
        if found := cache.load("key"):  # Only padding was hit.
            assert len(damaged) == len(whole)
            np.testing.assert_equal(found, ["text", np.arange(9), np.ones(70, np.uint8)])


def test_an_entry_under_another_name_is_refused():
    cache.store("a", 1)
    (first,) = cache.entries()
    cache.store("b", 2)
    (second,) = set(cache.entries()) - {first}
    shutil.copy(first, second)
    assert (cache.load("a"), cache.load("b")) == (1, None)


def test_a_truncated_entry_is_compiled_again_and_mended(model, compilations):
    answer(model)
    for path in cache.entries():
        os.truncate(path, path.stat().st_size // 2)
    assert (answer(model), answer(model), len(compilations)) == (2, 2, 2)


def test_the_entries_used_longest_ago_make_room(folder, monkeypatch):
    monkeypatch.setenv("WEBNN_CACHE_MEGABYTES", "1")
    for age, key in enumerate("abc"):
        cache.store(key, np.zeros(300_000, np.uint8))
        os.utime(cache._path(key), (age, age))
    (folder / "notes.txt").write_text("not ours")
    cache.load("a")
    cache.store("d", np.zeros(300_000, np.uint8))
    cache.store("too large", np.zeros(2 << 20, np.uint8))
    assert [key for key in [*"abcd", "too large"] if cache.load(key) is not None] == [*"acd"]
    assert (folder / "notes.txt").exists()


@pytest.mark.parametrize("setting", ["lots", "-1", "1.5"])
def test_a_bad_limit_is_named_and_ignored(model, setting, monkeypatch, caplog):
    monkeypatch.setenv("WEBNN_CACHE_MEGABYTES", setting)
    assert (answer(model), len(cache.entries())) == (2, 2)
    assert f'WEBNN_CACHE_MEGABYTES is "{setting}"' in caplog.text


@on_posix
def test_no_home_folder(model, tmp_path, monkeypatch):
    for name in "WEBNN_CACHE", "HOME", "XDG_CACHE_HOME":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.chdir(tmp_path)
    assert (answer(model), cache.folder()) == (2, None)
    assert not (tmp_path / "~").exists()


@pytest.mark.parametrize("setting", ["", "model.onnx", "model.onnx/cache"])
def test_no_usable_folder(model, setting, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WEBNN_CACHE", setting)
    assert (answer(model), cache.files()) == (2, {})


def store_and_load_in_turn():
    for turn in range(150):
        key, size = turn % 5, 100_000 * (turn % 5 + 1)
        cache.store(key, np.full(size, key, np.uint8))
        assert (found := cache.load(key)) is None or np.array_equal(found, np.full(size, key))


def test_processes_fill_and_evict_together(folder):
    for process in [processes.start(store_and_load_in_turn, WEBNN_CACHE_MEGABYTES=1) for _ in range(2)]:
        processes.finish(process)
    assert {len(path.stem) for path in folder.iterdir()} == {32}, "a draft was left behind"


@on_posix
@pytest.mark.parametrize(
    ("opened", "mode", "is_used"),
    [("entry", 0o646, False), ("cache", 0o757, False), ("cache", 0o1777, False), ("above", 0o777, False),
     ("above", 0o1777, True), ("cache", 0o555, True)],
)  # fmt: skip
def test_nothing_is_loaded_from_where_others_can_write(folder, opened, mode, is_used, caplog):
    cache.store("key", 1)
    {"entry": cache._path("key"), "cache": folder, "above": folder.parent}[opened].chmod(mode)
    assert cache.load("key") == (1 if is_used else None)
    assert ("other users" in caplog.text) != is_used


@on_posix
def test_nothing_is_written_there_either(folder):
    folder.mkdir(parents=True)
    folder.chmod(0o777)
    cache.store("key", 1)
    assert not list(folder.iterdir())


@on_posix
@pytest.mark.parametrize("opened", [None, "above", "links", "more links"])
def test_every_folder_along_a_chain_of_links_counts(folder, opened, tmp_path, monkeypatch):
    cache.store("key", 1)
    for place, target in ("more links", folder), ("links", "../more links/cache"):
        (tmp_path / place).mkdir(0o755)
        (tmp_path / place / "cache").symlink_to(target)
    monkeypatch.setenv("WEBNN_CACHE", str(tmp_path / "links" / "cache"))
    if opened:
        (tmp_path / opened).chmod(0o777)
    assert cache.load("key") == (None if opened else 1)


@on_posix
@pytest.mark.parametrize("kind", ["link", "pipe"])
def test_an_entry_must_be_a_plain_file(kind, tmp_path):
    cache.store("key", 1)
    moved = (path := cache._path("key")).rename(tmp_path / "moved")
    path.symlink_to(moved) if kind == "link" else os.mkfifo(path)
    assert cache.load("key") is None


@as_root
@pytest.mark.parametrize(
    ("owner", "installer", "mode", "is_used"),
    [(0, 0, 0o755, True), (BUILDER, BUILDER, 0o755, True), (BUILDER, 0, 0o755, False), (0, 0, 0o775, False)],
)
def test_a_cache_from_an_image_serves_another_user(owner, installer, mode, is_used, monkeypatch):
    with tempfile.TemporaryDirectory() as name:
        monkeypatch.setenv("WEBNN_CACHE", name)
        cache.store("key", 1)
        (source := Path(name, "source.py")).touch()
        monkeypatch.setattr(trust, "__file__", str(source))
        for path, user in (name, owner), (cache._path("key"), owner), (source, installer):
            os.chown(path, user, 0)
            os.chmod(path, mode)
        os.seteuid(STRANGER)
        try:
            found = cache.load("key")
            cache.store("other", 2) if is_used else None
        finally:
            os.seteuid(0)
        assert (found, len(cache.entries())) == (1 if is_used else None, 1)


def test_the_cache_command_shows_and_clears(model, folder, capsys, monkeypatch):
    def command(*arguments):
        assert main(["cache", *arguments]) == 0
        return capsys.readouterr().out

    answer(model)
    size = sum(path.stat().st_size for path in folder.iterdir())
    assert json.loads(command("--json")) == {"folder": str(folder), "entries": 2, "bytes": size, "limit": 4096 << 20}
    assert command("--clear") == f"{folder}: 0 entries, 0 of at most 4096 MB\n"
    assert not list(folder.iterdir())
    monkeypatch.setenv("WEBNN_CACHE", "")
    assert "is off" in command()
