"""Only `isa/` knows one instruction set from another, and the portable default needs nothing of any."""

import ctypes
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from llvmlite.binding import get_host_cpu_features
from support import templates

import webnn
from webnn import ops
from webnn.backends import Options, create
from webnn.compiler import isa
from webnn.compiler.isa import detection
from webnn.ir.types import float16, float32

PACKAGE = Path(webnn.__file__).parent
CPU_CODE = ["api/*", "backends/cpu", "backends/options", "cli/*", "compiler/**/*", "runtime/*", "tools/*"]
NAMING_A_SET = re.compile(
    r"(?<![a-z])(avx|sse\d|neon|x86|aarch64|arm64|dotprod|vnni|f16c)|llvm\.(arm|wasm)|target\.(name|features)\b", re.I
)


def test_only_isa_names_an_instruction_set():
    files = {file for pattern in CPU_CODE for file in PACKAGE.glob(f"{pattern}.py") if file.parent.name != "isa"}
    files.remove(PACKAGE / "compiler/dsl/linker.py")  # ELF numbers its relocations by architecture.
    lines = [(file.name, line) for file in files for line in file.read_text("utf-8").splitlines()]
    may_tell_the_user = "{target.name}"
    assert not [(name, line) for name, line in lines if NAMING_A_SET.search(line.replace(may_tell_the_user, ""))]


@pytest.mark.parametrize(
    ("features", "names"),
    [
        ({"sse2"}, ["portable"]),
        ({"sse2", "avx", "avx2", "popcnt"}, ["portable"]),
        (detection.Avx2.required_features | {"avx512f"}, ["avx2", "portable"]),
        (detection.Avx2.required_features | {"avxvnni"}, ["avxvnni", "avx2", "portable"]),
        ({"neon"}, ["neon", "portable"]),
        (set(), []),
    ],
)
def test_a_processor_runs_the_sets_of_which_it_has_every_feature(monkeypatch, features, names):
    monkeypatch.setattr(detection, "host_features", lambda: features)
    assert list(detection._available()) == names


@pytest.mark.parametrize("label", ["flags\t\t", "Features\t"])
def test_linux_lists_the_features_that_numpy_does_not(tmp_path, label):
    assert detection._listed_by_linux(tmp_path / "cpuinfo") == []
    (tmp_path / "cpuinfo").write_text(f"processor\t: 0\n{label}: avx_vnni_int8 i8mm\n\n{label}: avx_vnni\n")
    listed = detection._listed_by_linux(tmp_path / "cpuinfo")
    assert "i8mm" in listed and "avx_vnni" not in listed


@pytest.mark.parametrize("platform", ["win32", "darwin"])
@pytest.mark.parametrize("extras", [set(), {"dotprod"}, {"dotprod", "i8mm"}], ids=len)
def test_windows_and_macos_are_asked_for_arms_products(monkeypatch, platform, extras):
    def sysctlbyname(name, answer, *_):
        answer.contents.value = name.decode().removeprefix("hw.optional.arm.FEAT_").lower() in extras

    def is_present(number):
        return {43: "dotprod", 66: "i8mm"}[number] in extras

    system = SimpleNamespace(sysctlbyname=sysctlbyname, IsProcessorFeaturePresent=is_present)
    for loader in "CDLL", "WinDLL":
        monkeypatch.setattr(ctypes, loader, lambda _: system, raising=False)
    monkeypatch.setattr(detection, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(detection, "__cpu_features__", {"ASIMD": True, "ASIMDDP": False})
    assert detection.host_features.__wrapped__() == {"neon", *extras}


def test_detection_agrees_with_llvm():
    found = get_host_cpu_features()
    assert ("avxvnni" in detection.host_features()) == found.get("avxvnni", False)


def test_each_set_has_its_own_cache_key():
    assert len({repr(isa.foreign_target(kind, "linux")) for kind in detection._BEST_FIRST}) == 6


def portably(function, **inputs):
    graph = templates.graph_of(function, **{name: (x.dtype.name, list(x.shape)) for name, x in inputs.items()})
    return list(create("cpu", Options(instruction_set="portable")).compile(graph).run(inputs).values())


def assert_same_numbers(actual, expected):
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual), np.signbit(expected))


def test_every_float16_converts_and_every_tie_rounds_to_even():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        exact = halves.astype(np.float32)
        ties = np.append((exact[:-1] + exact[1:]) / 2, np.float32([65520, -65520, 1e38]))
        singles = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties)])
        wide, narrow = portably(lambda h, s: [ops.cast(h, float32), ops.cast(s, float16)], h=halves, s=singles)
        assert_same_numbers(wide, exact)
        assert_same_numbers(narrow, singles.astype(np.float16))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_without_an_instruction_for_it(dtype):
    limits = np.finfo(dtype)
    marks = np.array([0, 0.5, 1, 1.5, 2.5, 2.0**limits.nmant, 2.0 ** (limits.nmant + 1), np.inf], dtype)
    x = np.concatenate([marks, np.nextafter(marks, 0), np.nextafter(marks, np.inf)])
    x = np.concatenate([x, -x, np.array([np.nan], dtype)])
    results = portably(lambda x: [ops.floor(x), ops.ceil(x), ops.round_even(x)], x=x)
    for result, function in zip(results, (np.floor, np.ceil, np.rint), strict=True):
        assert_same_numbers(result, function(x))
