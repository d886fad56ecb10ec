"""C programs run real models, on this system and on others, and get what `cpu` gets."""

import os
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import networks
from support.libraries import HERE, MUSL, WINDOWS, arm, assert_same, build, compiled, emulated, output_of, run_from_c
from support.onnx_text import floats, parse
from support.programs import package, program

import webnn
from webnn.compiler.machine.standalone import Status

BENCHMARKS = Path(__file__).resolve().parents[2] / "benchmarks"
MOST_BYTES = 1_000_000


@pytest.fixture
def benchmark_model(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    import models

    return lambda name: webnn.load(models.ensure(Path(os.environ.get("WEBNN_MODELS", tmp_path)), name))


def assert_runs_as_on_cpu(model, folder, runs):
    compiled(model, folder, instruction_set="native")
    assert (folder / "libmodel.so").stat().st_size < MOST_BYTES
    assert output_of(build(folder, "example.c"), folder).startswith(f"{next(iter(model.outputs))} [")
    for results, feeds in zip(run_from_c(folder, model, runs), runs, strict=True):
        assert_same(results, networks.run(model, feeds))


def sentences(batch, length):
    ids = np.random.default_rng(length).integers(1000, 30000, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


@pytest.fixture(scope="module")
def minilm():
    package("huggingface_hub")
    return networks.minilm(webnn.create_context(), pinned=False)


@pytest.mark.full
def test_minilm(minilm, tmp_path):
    assert_runs_as_on_cpu(minilm, tmp_path, [networks.MINILM_FEEDS, sentences(3, 100), sentences(1, 1)])
    page = (BENCHMARKS.parent / "docs/compiling.md").read_text("utf-8")
    (tmp_path / "documented.c").write_text(page.partition("```c\n")[2].partition("```")[0])
    first = minilm.run(sentences(1, 4) | {"input_ids": [[101, 7592, 2088, 102]]})["last_hidden_state"][0, 0, 0]
    assert output_of(build(tmp_path, "documented.c"), tmp_path) == f"384 features a token, starting with {first:.3f}\n"


@pytest.mark.full
def test_silero_vad(benchmark_model, tmp_path):
    runs = [
        {"input": floats(batch, samples) / 8, "state": floats(2, batch, 128), "sr": np.array(rate)}
        for batch, samples, rate in [(1, 576, 16000), (3, 288, 8000)]
    ]
    assert_runs_as_on_cpu(benchmark_model("silero-vad"), tmp_path / "out", runs)


@pytest.mark.full
def test_a_built_graph(tmp_path):
    graph = networks.mobilenet(webnn.create_context(), pinned=False)
    assert_runs_as_on_cpu(graph, tmp_path, [networks.MOBILENET_FEEDS, {"image": floats(3, 3, 96, 96)}])


@pytest.mark.pytorch
@pytest.mark.parametrize("name, input", [("mobilenet", "image"), ("whisper-encoder", "mel")])
def test_exported_networks(benchmark_model, tmp_path, name, input):
    model = benchmark_model(name)
    assert_runs_as_on_cpu(model, tmp_path / "out", [{input: floats(*model.inputs[input].shape)}])


@pytest.mark.pytorch
def test_the_int4_decoder(benchmark_model, tmp_path):
    model, folder = benchmark_model("smollm-int4"), tmp_path / "out"
    tokens, state = np.random.default_rng(0).integers(100, 40000, (1, 12)), model.new_state()
    runs = [
        {"input_ids": tokens[:, start:end], "attention_mask": np.ones((1, end), np.int64)}
        for start, end in [(0, 9), (9, 10), (10, 11), (11, 12)]
    ]
    caches = {name: floats(1, 3, 9, 64) for name in model.inputs if name.startswith("past")}
    assert_runs_as_on_cpu(model, folder, [runs[1] | caches])
    for results, feeds in zip(run_from_c(folder, model, runs, state=True), runs, strict=True):
        assert_same(results, model.run(feeds, ["logits"], state=state))


# Other systems and processors


@pytest.fixture
def wine(tmp_path, monkeypatch):
    program("wine")
    monkeypatch.setenv("WINEPREFIX", str(tmp_path / "wine"))
    monkeypatch.setenv("WINEDEBUG", "-all")
    monkeypatch.setenv("WINEDLLOVERRIDES", "mscoree,mshtml,winemenubuilder.exe,winedbg.exe=")
    yield
    subprocess.run(["wineserver", "-k"], check=False)


def assert_minilm_runs(minilm, folder, machine):
    compiled(minilm, folder, target=machine.target)
    bad = {**networks.MINILM_FEEDS, "token_type_ids": np.full((1, 8), 2)}
    first, failure, last = run_from_c(folder, minilm, [networks.MINILM_FEEDS, bad, sentences(2, 3)], machine)
    assert_same(first, minilm.run(networks.MINILM_FEEDS), 1e-5)
    assert_same(last, minilm.run(sentences(2, 3)), 1e-5)
    assert failure.status == Status.BAD_INDEX and "index 2 is outside [-2, 1]" in failure.message
    with (folder / "model.weights").open("r+b") as weights:
        weights.seek(50_000_000)
        weights.write(b"damage")
    assert run_from_c(folder, minilm, [], machine).status == Status.BAD_WEIGHTS


@pytest.mark.full
def test_minilm_on_windows(minilm, tmp_path, wine):
    assert_minilm_runs(minilm, tmp_path / "büro", WINDOWS)


@pytest.mark.full
def test_minilm_on_arm(minilm, tmp_path):
    assert_minilm_runs(minilm, tmp_path, arm("cortex-a53"))


def product():
    text = "g (int8[n, 64] a, int8[64, 32] b) => (int32[] y) { y = MatMulInteger (a, b) }"
    rng = np.random.default_rng(0)
    feeds = {"a": rng.integers(-128, 128, (40, 64), np.int8), "b": rng.integers(-128, 128, (64, 32), np.int8)}
    return webnn.load(parse(text), webnn.create_context("reference")), feeds


@pytest.mark.full
@pytest.mark.parametrize(
    "sets, able, unable, feature",
    [
        ([], emulated("Haswell"), emulated("qemu64"), "avx"),
        ([], emulated("Haswell"), emulated("Haswell,-avx2"), "avx2"),
        ([], emulated("Haswell"), emulated("Haswell,-xsave"), "avx"),
        (["avx512", "avx2"], emulated("Haswell"), emulated("SandyBridge"), "fma"),
        (["avx512", "portable"], emulated("qemu64"), None, None),
        (["neon+dotprod"], arm("neoverse-n1"), arm("cortex-a53"), "dotprod"),
        (["neon+dotprod+i8mm"], arm("max"), arm("neoverse-n1"), "i8mm"),
        ([], MUSL, None, None),
    ],
)
def test_a_library_runs_only_code_that_the_processor_has(tmp_path, sets, able, unable, feature):
    model, feeds = product()
    compiled(model, tmp_path, target=able.target, instruction_set=sets)
    assert_same(run_from_c(tmp_path, model, [feeds], able)[0], model.run(feeds))
    if unable:
        failure = run_from_c(tmp_path, model, [feeds], unable)
        assert failure.status == Status.BAD_PROCESSOR and f"lacks the feature {feature}," in failure.message


@pytest.mark.full
def test_it_links_for_macos(tmp_path):
    """Zig refuses a symbol that libSystem lacks."""
    library = (compiled(product()[0], tmp_path, target="macos-arm64") / "libmodel.dylib").read_bytes()
    magic, processor, _, kind, count = struct.unpack_from("<5I", library)
    assert (magic, processor, kind) == (0xFEEDFACF, 0x100000C, 6)
    commands, at = [], 32
    for _ in range(count):
        command, length = struct.unpack_from("<2I", library, at)
        commands.append(command)
        at += length
    code_signature = 0x1D
    assert code_signature in commands
    assert all(text in library for text in (b"@rpath/libmodel.dylib", b"/usr/lib/libSystem.B.dylib"))


@pytest.mark.full
def test_it_links_for_android(tmp_path):
    compiled(product()[0], tmp_path, target="android-arm64")
    text = output_of([program("readelf"), "-hdlW", "--dyn-syms", "libmodel.so"], tmp_path)
    assert "AArch64" in text and "[libc.so]" in text and " model_run" in text and "TEXTREL" not in text
    alignments = [int(line.split()[-1], 16) for line in text.splitlines() if line.strip().startswith("LOAD")]
    assert min(alignments) >= 16 << 10


@pytest.mark.full
def test_a_library_can_be_unloaded_by_a_program_whose_threads_go_on(tmp_path):
    compiled(product()[0], tmp_path)
    (tmp_path / "unload.c").write_text("""#include <dlfcn.h>
        #include <pthread.h>
        #include <stdint.h>
        static void *use(void *result) {
            void *library = dlopen("./libmodel.so", RTLD_NOW), *model;
            int (*create)(const char *, int64_t, void **);
            void (*destroy)(void *);
            *(void **)&create = dlsym(library, "model_create");
            *(void **)&destroy = dlsym(library, "model_destroy");
            *(int *)result += !create("absent", 4, &model) + create(0, 4, &model);
            destroy(model);
            dlclose(library);
            return 0;
        }
        int main(void) {
            int failures = 0;
            for (int round = 0; round < 50; round++) {
                pthread_t thread;
                pthread_create(&thread, 0, use, &failures);
                pthread_join(thread, 0);
            }
            return failures;
        }""")
    assert output_of(build(tmp_path, "unload.c", HERE, ["dl", "pthread"]), tmp_path) == ""
