"""`model.mjs` as its users meet it, in Node and in Chromium."""

import json
import subprocess

import numpy as np
import pytest
from support import browsers
from support.onnx_text import parse
from support.programs import package, program
from support.samples import floats
from support.webassembly import node_command, run_module, run_script

import webnn
from webnn.cli import main

pytestmark = pytest.mark.full

AWKWARD = "</script><b>\"'`${alert(1)}@@title\\ \u2028 + -é"
WEIGHTS = floats(256, 512)
LOAD = 'import {describe, dimensions, fetchWeights, load} from "./model.mjs";\n'
NOTE_MEMORY = """let memory;
    WebAssembly.Memory = class extends WebAssembly.Memory { constructor(limits) { memory = super(limits); } };"""
X = "Float32Array.from({length: 64 * 256}, (_, n) => n % 7 - 3)"
Y = (np.arange(64 * 256) % 7 - 3).reshape(64, 256) @ WEIGHTS


def builder():
    return webnn.MLGraphBuilder(webnn.create_context("reference"))


def product():
    made = builder()
    return made.build({"y": made.matmul(made.input("x", ["rows", 256]), made.constant(WEIGHTS))})


def compiled(model, folder, **options):
    node_command()
    webnn.compile(model, folder, target="wasm32", **options)
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return compiled(product(), tmp_path_factory.mktemp("product"))


# Compiling


@pytest.mark.parametrize(("columns", "fits"), [(32641, False), (32639, True)])
def test_a_model_beyond_32_bit_memory_is_refused(tmp_path, columns, fits):
    package("ziglang")
    made = builder()
    large = made.expand(made.input("x", [1]), [1 << 14, columns])
    graph = made.build({"y": made.neg(large), "z": made.abs(large)})
    if fits:
        assert tmp_path / "out/model.wasm" in webnn.compile(graph, tmp_path / "out", target="wasm32")
        return
    with pytest.raises(webnn.NotSupportedError, match=r"at least 4,278,[\d,]+ for its tensors.*32-bit memory"):
        webnn.compile(graph, tmp_path / "out", target="wasm32")
    assert not list(tmp_path.iterdir())


def test_bad_options_are_named(tmp_path):
    package("ziglang")
    with pytest.raises(TypeError, match='no instruction set "avx2"; choose from relaxed-simd, simd128'):
        webnn.compile(product(), tmp_path, target="wasm32", instruction_set="avx2")
    with pytest.raises(TypeError, match=r"only a name that ends in \.js"):
        webnn.export(product(), tmp_path / "model.onnx", wasm=True)


def test_the_command_writes_a_folder_and_can_write_it_again(tmp_path, capsys):
    node_command()
    webnn.export(product(), tmp_path / "model.onnx")
    for _ in range(2):
        assert not main(["compile", str(tmp_path / "model.onnx"), "-o", str(tmp_path / "out"), "--target", "wasm32"])
    names = {line.rpartition("model.")[2] for line in capsys.readouterr().out.split()}
    assert names == {"wasm", "mjs", "d.mts", "weights", "html"}
    assert (tmp_path / "out/model.weights").stat().st_size < 1.01 * WEIGHTS.nbytes


# In Node


@pytest.mark.parametrize("threads", [1, 3])
def test_it_runs_and_lets_node_end(folder, threads):
    script = f"""
        const model = await load({{threads: {threads}}});
        const first = await model.run({{x: {X}}}, {{rows: 64}});
        for (let n = 0; n < 50; n++) assert.deepEqual(await model.run({{x: {X}}}), first);
        console.log(JSON.stringify([model.backend, model.instructionSet, model.threads, first.y.shape, [...first.y]]));
    """
    *facts, y = json.loads(run_script(folder, LOAD + script))
    assert facts == ["wasm", "relaxed-simd", threads, [64, 512]]
    np.testing.assert_allclose(y, Y.ravel(), atol=2e-4)


@pytest.mark.parametrize(
    "engine",
    [
        "WebAssembly.validate = () => false;",
        """const {instantiate} = WebAssembly;
           WebAssembly.instantiate = (...parts) => {
             WebAssembly.instantiate = instantiate;
             return instantiate(...parts).then(({exports}) => ({exports: {...exports, is_fused: () => 0n}}));
           };""",
    ],
    ids=["no relaxed SIMD", "not fused"],
)
def test_another_engine_gets_plain_simd(folder, engine):
    script = f"const model = await load(); console.log(model.instructionSet, (await model.run({{x: {X}}})).y[5]);"
    name, y = run_script(folder, LOAD + engine + script).split()
    assert (name, float(y)) == ("simd128", pytest.approx(Y[0, 5], abs=2e-4))


def test_bad_arguments_are_errors_and_the_model_goes_on(folder):
    script = """
        const fails = (promise, name, message) => assert.rejects(promise, {name, message});
        await fails(load({weights: "model.weights"}), "TypeError", /weights must be the file's contents/);
        await fails(load({code: new URL("file:///model.wasm")}), "TypeError", /code must be the file's contents/);
        await fails(load({rows: 2}), "TypeError", /no option "rows"/);
        await fails(load(2), "TypeError", /an object of options/);
        await fails(load({threads: 0}), "TypeError", /threads is 0/);
        await fails(load({instructionSet: "avx2"}), "TypeError", /no instruction set "avx2"/);
        const model = await load({sizes: {rows: 2}}), x = new Float32Array(512);
        assert.deepEqual(model.outputs, {y: {dataType: "float32", shape: [2, 512]}});
        assert.deepEqual(describe().inputs.x.shape, ["rows", 256]);
        await fails(model.run({x}, {rows: 3}), "TypeError", /"x" must be a Float32Array of 768 elements/);
        await fails(model.run({x}, {row: 2}), "TypeError", /no dimension "row"/);
        await fails(model.run({x}, {rows: -1}), "TypeError", /"rows" is -1/);
        await fails(model.run({x: [...x]}), "TypeError", /must be a Float32Array/);
        await fails(model.run({x, z: x}), "TypeError", /no input "z"/);
        await fails(model.run({}), "TypeError", /"x"/);
        const shaped = (shape) => ({x: Object.assign(x.slice(), {shape})});
        await fails(model.run(shaped([4, 128])), "TypeError", /256/);
        await fails(model.run(shaped([3, 256])), "TypeError", /768 elements/);
        await fails(model.run(shaped([-2, -256])), "TypeError", /shape of input "x"/);
        await fails(model.run({x}, {}, {state: {}}), "TypeError", /another model/);
        await fails(model.run({x}, {}, model.newState()), "TypeError", /must be {state}/);
        assert.deepEqual((await model.run({x: new Float32Array(0)}, {rows: 0})).y.shape, [0, 512]);
        assert.equal((await model.run({x})).y.length, 1024);
        model.destroy();
        await fails(model.run({x}), "TypeError", /destroyed/);
    """
    run_script(folder, LOAD + script)


def test_damaged_or_foreign_files_are_errors(folder, tmp_path):
    made = builder()
    other = compiled(made.build({"y": made.neg(made.input("x", [2]))}), tmp_path) / "model.wasm"
    script = f"""
        import {{readFileSync}} from "node:fs";
        const weights = new Uint8Array(await fetchWeights());
        await load({{weights, code: readFileSync("model.wasm")}});
        await assert.rejects(load({{weights: weights.subarray(1)}}), /but this model's have/);
        weights[weights.length >> 1] ^= 1;
        await assert.rejects(load({{weights, threads: 2}}), /damaged/);
        await assert.rejects(load({{code: readFileSync({json.dumps(str(other))})}}), /belongs to another model/);
        await assert.rejects(load({{code: readFileSync("model.wasm").subarray(0, 999)}}), /damaged/);
    """
    run_script(folder, LOAD + script)


def test_memory_is_used_again_and_runs_out_with_an_error(tmp_path):
    model = parse("""g (int64[1] n) => (float[m] y) {
        ones = ConstantOfShape <value = float[1] {1}> (n)
        axis = Constant <value_int = 0> ()
        y = CumSum(ones, axis) }""")
    script = """
        const model = await load({threads: 1});
        const last = async (n) => (await model.run({n: BigInt64Array.of(BigInt(n))})).y.at(-1);
        await assert.rejects(last(2 ** 30), {name: "RangeError", message: /not enough memory/});
        for (let n = 1; n < 300; n++) assert.equal(await last(n * 7919 % 1000 * 1000), n * 7919 % 1000 * 1000);
        assert(memory.buffer.byteLength < 64e6);
    """
    run_script(compiled(model, tmp_path), LOAD + NOTE_MEMORY + script)


def test_addresses_beyond_two_gigabytes(folder):
    """The heap is made to start there, which touches no memory."""
    text = (folder / "model.mjs").read_text("utf-8").replace("start: FIRST_PAGES * PAGE_BYTES", "start: 3 * 2 ** 30")
    assert "3 * 2 ** 30" in text
    (folder / "high.mjs").write_text(text, "utf-8")
    x = np.float32(np.arange(64 * 256) % 7 - 3).reshape(64, 256)
    np.testing.assert_allclose(run_module(folder / "high.mjs", {"x": x}, threads=2)["y"], Y, atol=2e-4)


def test_sizes_follow_from_lengths_unless_two_are_in_doubt(tmp_path):
    made = builder()
    x, y = made.input("__proto__", ["__proto__", AWKWARD]), made.input(AWKWARD, [AWKWARD])
    script = f"""
        const model = await load(), name = {json.dumps(AWKWARD)};
        const feeds = {{["__proto__"]: Float32Array.of(1, 2, 3, 4, 5, 6), [name]: Float32Array.of(10, 20)}};
        const {{constructor: sum}} = await model.run(feeds);
        assert.deepEqual([sum.shape, [...sum]], [[3, 2], [11, 22, 13, 24, 15, 26]]);
        assert.equal((await model.run({{...feeds, ["__proto__"]: sum}})).constructor[5], 46);
        await assert.rejects(model.run({{["__proto__"]: feeds.__proto__}}), /does not settle "__proto__" and/);
    """
    run_script(compiled(made.build({"constructor": made.add(x, y)}), tmp_path), LOAD + script)


def test_a_state_holds_the_cache(tmp_path):
    model = parse("""g (float[1, 1, n, 2] x, float[1, 1, p, 2] past_key) => (float[] y, float[1, 1, t, 2] present_key) {
        present_key = Concat <axis = 2> (past_key, x)
        y = ReduceSum <keepdims = 0> (present_key) }""")
    script = """
        const model = await load(), state = model.newState();
        const step = (state, ...numbers) => model.run({x: Float32Array.from(numbers)}, {}, {state});
        assert.deepEqual(await step(state, 1, 2, 3, 4), {y: Float32Array.of(10)});
        const copy = state.copy();
        assert.equal((await step(state, 10, 20)).y[0], 40);
        assert.equal((await step(copy, 1, 1)).y[0], 12);
        state.destroy();
        await assert.rejects(step(state, 1, 1), /destroyed/);

        const x = new Float32Array(1 << 18);
        for (let n = 0; n < 100; n++) {
          await model.run({x}, {}, {state: model.newState()});
          gc();
          await new Promise(setImmediate);
        }
        assert(memory.buffer.byteLength < 50e6, "states that nobody holds are kept");
        assert.equal((await step(copy, 1, 1)).y[0], 14);
    """
    run_script(compiled(model, tmp_path), LOAD + NOTE_MEMORY + script, "--expose-gc")


def test_samples_choose_the_variants(tmp_path):
    model = parse("g (float[2, 3] x, int64[1] axes) => (float[n] y) { y = ReduceSum <keepdims = 0> (x, axes) }")
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    module = compiled(model, tmp_path, samples=[{"x": x, "axes": np.int64([axis])} for axis in (0, 1)]) / "model.mjs"
    for axis in 0, 1:
        np.testing.assert_array_equal(run_module(module, {"x": x, "axes": np.int64([axis])})["y"], x.sum(axis))


def test_sizes_that_variants_disagree_on_keep_their_names(tmp_path):
    model = parse("""g (float[n, m] x, float[k] a, float[k] b) => (float[] y, float[] z) {
        y = Squeeze (x)
        z = Concat <axis = 0> (a, b) }""")
    samples = [{"x": floats(rows, 3), "a": floats(2), "b": floats(rows + 1)} for rows in (1, 2)]
    script = """
        assert.deepEqual(Object.keys(dimensions), ["n", "m", "a.shape[0]", "b.shape[0]"]);
        assert.deepEqual(describe().outputs.z.shape, ["z.shape[0]"]);
        const model = await load(), feeds = {x: new Float32Array(6), a: new Float32Array(2), b: new Float32Array(3)};
        const {y, z} = await model.run(feeds, {n: 2});
        assert.deepEqual([y.shape, z.shape], [[2, 3], [5]]);
    """
    run_script(compiled(model, tmp_path, samples=samples), LOAD + script)


def test_the_types_admit_right_programs_alone(folder):
    source = """
        const model = await load({threads: 2, instructionSet: "simd128"}), x = new Float32Array(256);
        const {y} = await model.run({x}, {rows: dimensions.rows.min}, {state: model.newState().copy()});
        export const sum: number = y[0] + y.shape[0] + (await fetchWeights()).byteLength;
        // @ts-expect-error
        await model.run({x: new Int32Array(256)});
        // @ts-expect-error
        describe({row: 1});
    """
    (folder / "use.mts").write_text(LOAD + source, "utf-8")
    options = ["--noEmit", "--strict", "--module", "nodenext", "--target", "es2022"]
    subprocess.run([program("tsc"), *options, "use.mts"], cwd=folder, check=True)


# As the fallback of an export to WebNN


def test_an_export_runs_it_where_webnn_is_missing(tmp_path):
    node_command()
    model = parse("""g (float[n] x, int64[1] i, float[2] unread) => (float[1] y, bool[n] z) {
        y = Gather(x, i)
        z = Greater(x, y) }""")
    (tmp_path / "source.onnx").write_bytes(model.SerializeToString())
    (tmp_path / "package.json").write_text('{"type": "module"}')
    webnn.export(product(), tmp_path / "model.js", wasm=True)
    assert not main(["export", str(tmp_path / "source.onnx"), str(tmp_path / "model.js"), "--wasm"])
    script = """
        const model = await load({sizes: {n: 3}}), x = Float32Array.of(1, 2, 3);
        assert.equal(model.backend, "wasm");
        assert.deepEqual(Object.keys(model.outputs), ["y", "z"]);
        const results = await model.run({x, i: BigInt64Array.of(-2n)});
        assert.deepEqual(results, {y: Float32Array.of(2), z: Uint8Array.of(0, 0, 1)});
        await assert.rejects(model.run({x, i: BigInt64Array.of(3n)}), RangeError);
        await assert.rejects(model.run({x: x.subarray(1), i: BigInt64Array.of(0n)}), /of 3 elements/);
        await assert.rejects(load({sizes: {n: 3}, backend: "webnn"}), /does not offer WebNN/);

        const context = {createTensor: async () => ({})}, call = () => builder, builder = new Proxy({}, {
          get: (_, name) => (name === "then" ? undefined : name === "build" ? async () => ({}) : call),
        });
        globalThis.MLGraphBuilder = function () { return builder; };
        assert.equal((await load({sizes: {n: 3}, context})).backend, "webnn");
        assert.equal((await load({sizes: {n: 3}, context, backend: "wasm"})).backend, "wasm");
    """
    run_script(tmp_path, LOAD.replace(".mjs", ".js") + script)


# In Chromium


@pytest.fixture(scope="module")
def browser(folder):
    package("playwright")
    with browsers.chromium(program("chromium"), folder) as running:
        yield running


def run_page(browser, address):
    browser.page.goto(browser.origin + address)
    browser.page.get_by_role("spinbutton").fill("64")
    browser.page.get_by_role("button", name="Run").click()
    browser.page.locator("#report", has_text="Ran in").or_(browser.page.get_by_text("Failed")).wait_for()
    return browser.page.inner_text("#report").splitlines()


def test_the_page_runs_the_model(browser):
    ran, title, numbers = run_page(browser, "model.html")
    assert ran.endswith("on WebAssembly (relaxed-simd, 1 thread)") and title == "y: float32[64, 512]"
    np.testing.assert_allclose(np.float32(numbers.split(",")[:16]), WEIGHTS.sum(0)[:16], atol=1e-4)


def test_the_page_makes_up_inputs_of_float64_and_of_any_rank(browser, folder):
    model = parse("g (double[n] d, float[] x) => (double[n] e, float[] y) { e = Neg (d)  y = Neg (x) }")
    compiled(model, folder, name="odd", samples=[{"d": np.ones(2), "x": floats(*shape)} for shape in ([2, 3], [4])])
    lines = run_page(browser, "odd.html")
    assert lines[1::2] == ["e: float64[64]", "y: float32[2, 3]"]


@pytest.mark.parametrize(("query", "threads"), [("?isolated", 3), ("", 1)])
def test_a_page_has_threads_if_it_is_isolated(browser, query, threads):
    browser.page.goto(f"{browser.origin}model.html{query}")
    script = f"""async () => {{
        const model = await (await import("./model.mjs")).load({{threads: 3}});
        for (let n = 0; n < 50; n++) await model.run({{x: {X}}});
        const {{y}} = await model.run({{x: {X}}});
        model.destroy();
        return [model.threads, [...y]];
    }}"""
    count, y = browser.page.evaluate(script)
    assert count == threads
    np.testing.assert_allclose(y, Y.ravel(), atol=2e-4)


def test_an_exported_page_says_what_ran(browser, folder):
    webnn.export(product(), folder / "both ways.js", wasm=True)
    browser.page.add_init_script("delete Navigator.prototype.ml")
    ran, title, _ = run_page(browser, "both%20ways.html")
    assert "on WebAssembly" in ran and title == "y: float32[64, 512]"
