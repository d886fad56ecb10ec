"""Each part of the cache's key tells entries apart, and what is no part of it does not."""

import importlib.util
import py_compile
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from support.processes import saved_model

import webnn
from webnn.backends.base import Options
from webnn.backends.cpu import CpuBackend
from webnn.runtime import cache, versions


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WEBNN_CACHE", str(tmp_path / "cache"))


def finds_the_entry(backend):
    CpuBackend(Options(threads=1)).remember("key", None, "notes")
    return backend.recall("key") == (None, "notes")


@pytest.mark.parametrize(
    ("change", "is_found"),
    [({}, True), ({"device": "cpu"}, True), ({"fallback": False}, True), ({"threads": 2}, True),
     ({"precision": "bfloat16"}, False), ({"precision": "int16"}, False), ({"cache_in_place": True}, False)],
)  # fmt: skip
def test_options(change, is_found):
    assert finds_the_entry(CpuBackend(Options(**{"threads": 1, **change}))) == is_found


@pytest.mark.parametrize("change", [{"platform": "other"}, {"features": frozenset()}, {"l1_bytes": 1}, {"l2_bytes": 1}])
def test_the_processor(change):
    backend = CpuBackend(Options(threads=1))
    backend.target = replace(backend.target, **change)
    assert not finds_the_entry(backend)


def test_contents_and_pinned_dimensions_but_not_the_path(tmp_path, monkeypatch):
    compiled, compile = [], CpuBackend.compile
    monkeypatch.setattr(CpuBackend, "compile", lambda *given: compiled.append(1) or compile(*given))

    def load(name, operator, **dimensions):
        path = saved_model(tmp_path / name, f"m (float[n] x) => (float[n] y) {{ y = {operator}(x) }}")
        model = webnn.load(path, dimensions=dimensions)
        return model.run({"x": [1] * dimensions.get("n", 1)})["y"].sum(), len(compiled)

    loads = load("a", "Neg"), load("b", "Neg"), load("a", "Abs"), load("a", "Abs", n=2), load("a", "Abs", n=3)
    assert loads == ((-1, 1), (-1, 1), (1, 2), (2, 3), (3, 4))


def version():
    return versions.compiler_version.__wrapped__()


def test_python_and_numpy(monkeypatch):
    seen = {version(), version()}
    for module, name, value in (np, "__version__", "9.9"), (sys, "version_info", (3, 99)):
        with monkeypatch.context() as patch:
            patch.setattr(module, name, value)
            seen.add(version())
    assert len(seen) == 3


@pytest.mark.parametrize("library", ["llvmlite", "ml_dtypes", "onnx", "tflite"])
def test_libraries_by_their_record_or_their_own_word(library, tmp_path, monkeypatch):
    (package := tmp_path / library).mkdir()
    (package / "__init__.py").write_text("raise AssertionError('it must not be imported')")
    monkeypatch.delitem(sys.modules, library, raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    (record := tmp_path / f"{library}-1.0.dist-info").mkdir()
    first = version()
    (tmp_path / f"{library}_extra-1.0.dist-info").mkdir()
    assert version() == first
    record.rename(tmp_path / f"{library}-1.1.dist-info")
    second = version()
    (package / "_version.py").write_text("version = '1.2'")
    assert len({first, second, version()}) == 3


def installed_version(folder, form, other_module, monkeypatch):
    """What `versions.py` says in a package of that form, which has one more module."""
    (place := folder / "webnn/runtime").mkdir(parents=True)
    with open(versions.__file__) as file:
        sources = {place / "versions.py": file.read(), folder / "webnn/other.py": other_module}
    for path, text in sources.items():
        path.write_text(text)
        if form == "compiled":
            mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
            py_compile.compile(path, path.with_suffix(".pyc"), path.name, invalidation_mode=mode)
            path.unlink()
    if form in ("zip", "frozen"):
        with zipfile.ZipFile(archive := folder / "archive", "w") as file:
            for path, text in sources.items():
                file.writestr(zipfile.ZipInfo(path.relative_to(folder).as_posix()), text)
        place = archive / "webnn/runtime" if form == "zip" else place
    spec = importlib.machinery.PathFinder.find_spec("versions", [str(place)])
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    with monkeypatch.context() as patch:
        if form in ("frozen", "unknown"):
            for path in sources:
                path.unlink()
        if form == "frozen":
            patch.setattr(sys, "frozen", True, raising=False)
            patch.setattr(sys, "executable", str(archive))
        return module.compiler_version()


@pytest.mark.parametrize("form", ["source", "compiled", "zip", "frozen"])
def test_our_own_code_in_every_form(form, tmp_path, monkeypatch):
    first, again, other = (
        installed_version(tmp_path / str(number), form, text, monkeypatch)
        for number, text in enumerate(["x = 1", "x = 1", "x = 2"])
    )
    assert first == again != other


def test_code_that_cannot_be_found_uses_no_cache(tmp_path, monkeypatch):
    unknown = installed_version(tmp_path, "unknown", "", monkeypatch)
    monkeypatch.setattr(cache, "compiler_version", lambda: unknown)
    cache.store("key", 1)
    assert (cache.load("key"), cache.files()) == (None, {})
