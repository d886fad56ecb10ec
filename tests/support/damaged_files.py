"""Damages small ONNX and TensorFlow Lite models, in their bytes or their structure, then loads and runs them on `cpu`.

From the `tests` folder: python -m support.damaged_files --first 0 --count 1000
"""

import argparse
import contextlib
import copy
import functools
import math
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import traceback
import warnings

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

import webnn
from support import tflite_cases, tflite_writer
from support.fuzzing import failing_seeds, guarded
from support.onnx_text import parse
from webnn.ir import dims

INTEGERS = [0, 0, 1, -1, 2, -2, 3, 5, 33, 1000, 2**16, 2**31 - 1, -(2**31)]
INTEGERS += [2**31, 2**32, 2**40, 2**62, 2**63 - 1, -(2**63)]
REALS = [0.0, -1.0, 0.3, 7.0, 1e-40, 1e9, 1e38, math.inf, -math.inf, math.nan]
_MOST_FED = 1 << 18
_SECONDS = 4

OWN_MODELS = [
    """g (float[n, 4, 6, 6] x) => (float[] z) <float[4, 1, 3, 1] w = {1,2,3,4,5,6,7,8,9,1,2,3}, int64[2] s = {-1, 4},
          float[4, 2] m = {1,2,3,4,5,6,7,8}, int64[2] i = {0, -1}> {
        c = Conv <group = 4, pads = [1, 0, 1, 0], strides = [1, 2], dilations = [1, 1]> (x, w)
        p = MaxPool <kernel_shape = [2, 2], strides = [2, 1], pads = [0, 0, 1, 1]> (c)
        t = ConvTranspose <group = 4, strides = [2, 1], output_padding = [1, 0]> (p, w)
        r = Reshape (t, s)  y = MatMul (r, m)  k = Gather <axis = 0> (y, i)  z = Softmax <axis = -1> (k) }""",
    """g (float[n, 3] x, bool c) => (float[] y, float[] all) <int64 count = {3}> {
        y, all = Loop (count, c, x) <body = b (int64 i, bool go, float[] v) => (bool on, float[] w, float[] u) {
            on = Identity (go)  u = local.outer <k = 0> (v)
            w = If (go) <then_branch = t () => (float[] a) { a = Neg (u) },
                         else_branch = e () => (float[] d) { d = Div (v, x) }> }> }
    <domain: "local", opset_import: ["" : 21, "local" : 1]> outer <k> (a) => (b) { b = local.inner <k: int = @k> (a) }
    <domain: "local", opset_import: ["" : 21]> inner <k> (a) => (b) { b = Softmax <axis: int = @k> (a) }""",
    """g (int32[n] a, int32[n] b, float[n] x) => (int32[] q, float[] y, float[] s)
        <int64[1] k = {1}, int64[2] p = {1, 2}> {
        d = Div (a, b)  q = Mod (d, b)  top, at = TopK (x, k)  where = NonZero (x)  wide = Pad <mode = "edge"> (x, p)
        y = Gather (wide, where)  s = ScatterElements <reduction = "add"> (x, at, top) }""",
]


def own_onnx():
    return [(parse(text), {}) for text in OWN_MODELS]


@functools.cache
def standard_onnx():
    """ONNX's node tests with their inputs, grouped so that each operator is drawn as often."""
    from onnx.backend.test.loader import load_model_tests

    groups = {}
    with warnings.catch_warnings(action="ignore"):
        for case in (case for case in load_model_tests(kind="node") if "_expanded" not in case.name):
            feeds = {value.name: data for value, data in zip(case.model.graph.input, case.data_sets[0][0])}
            if all(isinstance(data, np.ndarray) and data.dtype.kind in "biuf" for data in feeds.values()):
                groups.setdefault(case.model.graph.node[0].op_type, []).append((case.model, feeds))
    return [groups[name] for name in sorted(groups)]


def _odd_array(rng, array):
    """With one extreme element, or another type or shape."""
    array = np.array(array)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        if array.size and rng.random() < 0.7:
            number = np.array(rng.choice(REALS if array.dtype.kind == "f" else INTEGERS))
            array.reshape(-1)[rng.choice([rng.randrange(array.size), slice(None)])] = number.astype(array.dtype)
            return array
        retyped = array.astype(rng.choice([np.float32, np.float16, np.int32, np.int64, np.uint8, bool]))
    flat = array.reshape(-1)
    return rng.choice([retyped, flat, flat[:0], flat[1:], array[None], array[..., None][..., :0], array.T.copy()])


def _graphs(graph):
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute if attribute.HasField("g")):
        yield from _graphs(attribute.g)


def _damage_attribute(rng, node):
    if onnx.defs.has(node.op_type) and (known := onnx.defs.get_schema(node.op_type).attributes) and rng.random() < 0.4:
        name = rng.choice(sorted(known.keys() - {attribute.name for attribute in node.attribute} or known))
        node.attribute.append(AttributeProto(name=name, type=int(known[name].type), ints=[1] * rng.choice([1, 2, 4])))
    if not node.attribute:
        return
    attribute = rng.choice([node.attribute[-1], rng.choice(node.attribute)])
    attribute.i, attribute.f = rng.choice(INTEGERS), rng.choice(REALS)
    if attribute.ints:
        attribute.ints[rng.randrange(len(attribute.ints))] = rng.choice(INTEGERS)
    match rng.randrange(12):
        case 0:
            attribute.type = rng.choice(AttributeProto.AttributeType.values())
        case 1:
            attribute.ints.append(1)
        case 2:
            node.attribute.remove(attribute)


def _damage_onnx(rng, model, feeds):
    body = rng.choice([*_graphs(model.graph), *model.functions])
    node = rng.choice(body.node)
    names = ["", "unknown", *(name for each in body.node for name in (*each.input, *each.output))]
    value = rng.choice(model.graph.input or model.graph.output)
    match rng.randrange(18):
        case 0 | 1 | 2 | 3 | 4:
            _damage_attribute(rng, node)
        case 5 | 6 | 7 | 8 if value.name in feeds:
            array = feeds[value.name] = _odd_array(rng, feeds[value.name])
            code = helper.np_dtype_to_tensor_dtype(array.dtype)
            value.CopyFrom(helper.make_tensor_value_info(value.name, code, array.shape))
            if rng.random() < 0.5:
                model.graph.initializer.append(numpy_helper.from_array(feeds.pop(value.name), value.name))
                model.graph.input.remove(value)
        case 5 | 6 | 7 | 8 if model.graph.initializer:
            tensor = rng.choice(model.graph.initializer)
            tensor.CopyFrom(numpy_helper.from_array(_odd_array(rng, numpy_helper.to_array(tensor)), tensor.name))
        case 9 | 10 | 16 | 17 if sizes := value.type.tensor_type.shape.dim:
            size = rng.choice([{"dim_value": rng.choice(INTEGERS)}, {"dim_param": rng.choice("nm")}])
            old, is_alone = copy.copy(chosen := rng.choice(sizes)), rng.random() < 0.3
            alike = [size for each in model.graph.input for size in each.type.tensor_type.shape.dim if size == old]
            for each in [chosen] if is_alone else alike:
                each.CopyFrom(onnx.TensorShapeProto.Dimension(**size))
        case 11 | 12:
            side = rng.choice([node.input, node.input, node.output])
            position = rng.randint(0, len(side))
            side[position : position + rng.randint(0, 1)] = rng.choices(names, k=rng.choice([0, 1, 1]))
        case 13:
            called = [(function.domain, function.name) for function in model.functions]
            other = rng.choice(sorted(schema.name for schema in onnx.defs.get_all_schemas()))
            node.domain, node.op_type = rng.choice([("", other), *called])
        case 14:
            model.opset_import[0].version = rng.randint(0, 25)
        case _:
            value.type.tensor_type.elem_type = rng.randint(0, 25)


def _damage_tflite(rng, subgraphs):
    subgraph = rng.choice(subgraphs)
    operation, tensor = rng.choice(subgraph.operations or subgraphs[0].operations), rng.choice(subgraph.tensors)
    small = [number for number in INTEGERS if -(2**31) <= number < 2**31]
    match rng.randrange(12):
        case 0 | 1 | 2 | 3 if isinstance(operation.options, tuple) and (fields := operation.options[1]):
            name = rng.choice(sorted(fields))
            if isinstance(fields[name], np.ndarray):
                fields[name] = _odd_array(rng, fields[name]).astype(fields[name].dtype).ravel()
            else:
                fields[name] = rng.choice(REALS if isinstance(fields[name], float) else small)
        case 4:
            tensor.shape = [rng.choice([size, rng.choice(small)]) for size in (*tensor.shape, *[1] * rng.randint(0, 1))]
        case 5:
            tensor.scale, tensor.zero = rng.choice([*REALS, [1, 2]]), rng.choice(small)
        case 6:
            side = rng.choice([operation.inputs, operation.inputs, operation.outputs])
            position = rng.randint(0, len(side))
            side[position : position + 1] = rng.choices([None, *subgraph.tensors], k=rng.choice([0, 1, 1]))
        case 7:
            operation.kind = rng.choice(sorted(tflite_cases.CASES)).split()[0]
        case 8:
            tensor.fields = {**tensor.fields, "ShapeSignature": np.full(len(tensor.shape), -1, np.int32)}
        case _:
            for field in ("data", "feed"):
                if (array := getattr(tensor, field)) is not None:
                    setattr(tensor, field, array := _odd_array(rng, array))
                    tensor.dtype, tensor.shape = array.dtype, array.shape


def _damaged_bytes(rng, content):
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        at, other = rng.randrange(len(content)), rng.randrange(len(content))
        byte = bytes([rng.choice([0, 1, 2, 127, 128, 255, content[at] ^ 1 << rng.randrange(8)])])
        content[at : at + rng.choice([1, 1, 1, 1, 4, 64])] = rng.choice([byte] * 5 + [content[other : other + 4]])
    return bytes(content)


def damaged_file(seed, standard=True):
    """A file, and the inputs that it took before. Without `standard`, ONNX's own test models are left out."""
    rng = random.Random(seed)
    steps = range(rng.choice([0, 1, 1, 1, 2, 3]))
    if rng.random() < 0.6:
        model, feeds = copy.deepcopy(rng.choice(rng.choice(standard_onnx()) if standard and seed % 5 else own_onnx()))
        for _ in steps:
            _damage_onnx(rng, model, feeds)
        content, arrays = model.SerializeToString(), list(feeds.values())
    else:
        case = copy.deepcopy(rng.choice(list(tflite_cases.CASES.values())))
        content = case.content
        for _ in steps:
            _damage_tflite(rng, case.subgraphs)
        with contextlib.suppress(TypeError, ValueError, AttributeError):  # The format has no place for such a value.
            content = tflite_writer.write(*case.subgraphs)
        arrays = case.arrays
    return content if steps else _damaged_bytes(rng, content), arrays


def _feeds(rng, model, arrays):
    """The old inputs where they still fit, or None if the model asks for more than is worth making."""
    feeds, sizes = {}, {}
    for position, (name, type) in enumerate(model.signature.inputs.items()):
        sizes = {size: rng.choice([0, 1, 2, 5, 8]) for size in sorted(dims.names_in(type.shape))} | sizes
        shape = tuple(dims.evaluate(size, sizes) for size in type.shape)
        if math.prod(max(size, 1) for size in shape) > _MOST_FED:
            return None
        fits = [array for array in arrays[position:][:1] if (array.dtype, array.shape) == (type.dtype.numpy, shape)]
        lowest = type.dtype.limits[0] if type.dtype.is_signed else 3
        array = fits[0] if fits else np.resize([1, 0, -1, 2, lowest], shape).astype(type.dtype.numpy)
        feeds[name] = guarded(np.array(array))
    return feeds


class _TooSlow(BaseException):
    pass


@contextlib.contextmanager
def _patience():
    def give_up(*_):
        raise _TooSlow

    if not hasattr(signal, "setitimer"):
        yield
        return
    previous = signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, _SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


def outcome(seed, standard=True):
    """One of "refused", "loaded", "failed" and "ran", or else what went wrong."""
    (content, arrays), model = damaged_file(seed, standard), None
    try:
        with _patience(), warnings.catch_warnings(action="error", category=RuntimeWarning):
            model = webnn.load(content, webnn.create_context(threads=1))
            if (feeds := _feeds(random.Random(seed), model, arrays)) is None:
                return "loaded"
            model.run(feeds)
    except (Exception, _TooSlow) as error:
        is_ours = isinstance(error, webnn.OperationError | webnn.NotSupportedError)
        if is_ours or (model and isinstance(error, TypeError)):
            return "failed" if model else "refused"
        if model and isinstance(error, _TooSlow) and error.__traceback__ and _loops(model):
            return "loaded"
        return f"seed {seed}: " + "".join(traceback.format_exception(error, limit=-4, chain=False))
    return "ran"


def _loops(model):
    """A valid model may loop without end."""
    return any(node.operator.name == "loop" for node in model.graph.walk())


OUTCOMES = ("refused", "loaded", "failed", "ran")


def cap_memory(more_bytes):
    """Linux alone enforces this."""
    import resource

    with open("/proc/self/statm") as sizes:
        limit = int(sizes.read().split()[0]) * resource.getpagesize() + more_bytes
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


def _first_failure(seeds, counts, progress):
    if sys.platform == "linux":
        cap_memory(1 << 30)
    for progress.value in seeds:
        if (found := outcome(progress.value)) not in OUTCOMES:
            print(found, flush=True)
            return
        counts[OUTCOMES.index(found)] += 1
    progress.value = seeds.stop


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    arguments, counts = parser.parse_args(), multiprocessing.RawArray("q", len(OUTCOMES))
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(WEBNN_CACHE=cache, WEBNN_GUARD_PAGES="1" * (os.name == "posix"))
        for seed in range(20):  # Workers that are forked inherit what this imports.
            outcome(seed)
        seeds = range(arguments.first, arguments.first + arguments.count)
        for seed in failing_seeds(seeds, counts, _first_failure):
            print(f"seed {seed} failed", flush=True)
    print(f"{arguments.count - sum(counts)} of {arguments.count} files failed;", dict(zip(OUTCOMES, counts)))
    return sum(counts) < arguments.count


if __name__ == "__main__":
    sys.exit(main())
