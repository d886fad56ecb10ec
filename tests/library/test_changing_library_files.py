"""A compiled model stays the model that was loaded, whatever happens to its files."""

import os
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from support import processes
from support.libraries import compiled, imported, loaded
from support.onnx_text import floats, parse

import webnn
from webnn.compiler.machine.linux import MOST_COPIED

pytestmark = [pytest.mark.full, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")]
FEEDS = {"x": floats(64, 1024)}


def product(columns, seed=0):
    builder = webnn.MLGraphBuilder(webnn.create_context("reference"))
    weights = builder.constant(floats(1024, columns, seed=seed))
    return builder.build({"y": builder.matmul(builder.input("x", [64, 1024]), weights)})


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """Two of each size, on both sides of what is copied at once."""
    root, columns = tmp_path_factory.mktemp("originals"), MOST_COPIED // 4096
    for size, count in ("small", columns - 64), ("large", columns + 64):
        for seed, name in enumerate((size, f"other-{size}")):
            compiled(product(count, seed), root / name)
    return root


def is_mapped(folder):
    return str(Path(folder, "model.weights")) in Path("/proc/self/maps").read_text()


def _overwrite_during_runs(folder, other, is_open_to_write, maps):
    with open(Path(folder, "model.weights"), "r+b") if is_open_to_write else nullcontext():
        models = [imported(folder).load(threads) for threads in (1, 2)]
    assert is_mapped(folder) == maps
    expected, files = models[0].run(FEEDS)["y"], [str(file) for file in Path(other).iterdir()]
    script = 'for n in 1 2 3 4 5; do cp "$@" .; : > model.weights; done'
    with subprocess.Popen(["sh", "-ec", script, "sh", *files], cwd=folder) as writer:
        while writer.poll() is None:
            assert all(np.array_equal(model.run(FEEDS)["y"], expected) for model in models)
    assert writer.returncode == 0 and not is_mapped(folder)
    assert np.array_equal(models[1].run(FEEDS)["y"], expected)


@pytest.mark.parametrize("size, is_open_to_write", [("large", False), ("large", True), ("small", False)])
def test_another_folder_may_be_copied_over_it_during_runs(originals, tmp_path, size, is_open_to_write):
    """There is no lease on a file that is open to write."""
    folder = shutil.copytree(originals / size, tmp_path / "out")
    maps = size == "large" and not is_open_to_write
    processes.run(_overwrite_during_runs, str(folder), str(originals / f"other-{size}"), is_open_to_write, maps)


def _fork_then_overwrite(folder):
    model = imported(folder).load(2)
    expected = model.run(FEEDS)["y"]

    def check_in_a_child(action):
        if (child := os.fork()) == 0:
            status = 1
            try:
                status = int(not action())
            finally:
                os._exit(status)
        assert os.waitpid(child, 0)[1] == 0

    def overwrite_between_runs():
        model.run(FEEDS)
        was_mapped = is_mapped(folder)
        Path(folder, "model.weights").write_bytes(b"")
        return was_mapped and np.array_equal(model.run(FEEDS)["y"], expected)

    check_in_a_child(overwrite_between_runs)
    check_in_a_child(lambda: np.array_equal(model.run(FEEDS)["y"], expected))
    assert np.array_equal(model.run(FEEDS)["y"], expected)


def _overwrite_before_a_childs_first_run(folder, other):
    module = imported(folder)
    model = module.load(2)
    if (child := os.fork()) == 0:
        status = 1
        try:
            for content in Path(other, "model.weights").read_bytes(), b"":
                Path(folder, "model.weights").write_bytes(content)
                with pytest.raises(module.ModelError, match="weights"):
                    model.run(FEEDS)
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def test_the_child_of_a_fork_guards_its_weights_from_its_first_run(originals, tmp_path):
    processes.run(_fork_then_overwrite, str(shutil.copytree(originals / "large", tmp_path / "first")))
    folder = shutil.copytree(originals / "large", tmp_path / "second")
    processes.run(_overwrite_before_a_childs_first_run, str(folder), str(originals / "other-large"))


def test_a_destroyed_model_leaves_no_lease_thread_or_descriptor(originals):
    def held():
        return [len(os.listdir(f"/proc/self/{kind}")) for kind in ("task", "fd")]

    module = imported(originals / "large")
    module.load(2)
    before = held()
    for _ in range(50):
        module.load(2)
    assert all(count <= earlier + 1 for count, earlier in zip(held(), before))  # A thread's entry outlasts its join.
    os.close(os.open(originals / "large/model.weights", os.O_WRONLY | os.O_NONBLOCK))


def test_compiling_into_its_folder_leaves_a_model_as_it_was(tmp_path):
    text = "g (float[2] x) => (float[2] y) { y = Neg (x) }"
    module = imported(compiled(parse(text), tmp_path))
    first, second = module.load(), loaded(parse(text.replace("Neg", "Abs")), tmp_path)
    assert [model.run({"x": [1, -2]})["y"].tolist() for model in (first, second)] == [[-1, 2], [1, 2]]
    with pytest.raises(module.ModelError, match="another build"):
        module.load()
