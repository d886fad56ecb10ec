import numpy as np
import pytest

import webnn

DESCRIPTORS = [
    {"dataType": "int32", "shape": [1, 2]},
    {"data_type": np.int32, "shape": (1, 2)},
    webnn.MLOperandDescriptor("int32", (1, 2)),
]
PAIR = {"dataType": "float32", "shape": [2]}
needs_versioned_dlpack = pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.2.5", reason="NumPy is too old")


@pytest.fixture
def context():
    return webnn.create_context("reference")


def holding(context, values):
    tensor = context.create_tensor({**PAIR, "readable": True, "writable": True})
    context.write_tensor(tensor, values)
    return tensor


@pytest.mark.parametrize("descriptor", DESCRIPTORS)
@pytest.mark.parametrize("data", [[3, 4], np.int32([[3, 4]]), np.int32([3, 4]).tobytes()])
def test_every_method_takes_a_descriptor(context, descriptor, data):
    builder = webnn.MLGraphBuilder(context)
    shared = builder.constant(context.create_constant_tensor(descriptor, data))
    y = builder.input("x", descriptor) * builder.constant(descriptor, data) + shared + builder.constant("int32", 100)
    graph = builder.build({"y": y})
    source = context.create_tensor(descriptor, writable=True)
    target = context.create_tensor(graph.outputs["y"], readable=True)
    context.write_tensor(source, [1, 2])
    context.dispatch(graph, {"x": source}, {"y": target})
    assert context.read_tensor(target).tolist() == [[106, 112]]


def test_a_descriptor_gives_flags_and_named_sizes(context):
    tensor = context.create_tensor({**PAIR, "writable": True})
    assert (tensor.readable, tensor.writable) == (False, True)
    assert webnn.MLGraphBuilder(context).input("x", {**PAIR, "shape": ["n", 2]}).shape == ("n", 2)


@pytest.mark.parametrize(
    ("descriptor", "message"),
    [
        ({"shape": [2]}, "lacks the member dataType"),
        ({"dataType": "float32"}, "lacks the member shape"),
        ({"dataType": "float32", "dimensions": [2]}, "no member 'dimensions'"),
        ({**PAIR, "data_type": "float32"}, "both dataType and data_type"),
        ({**PAIR, "dataType": "float"}, "dataType is 'float'"),
        ({**PAIR, "shape": [0]}, r"shape\[0\] is 0"),
        ({**PAIR, "shape": [1] * 9}, "rank 9"),
    ],
)
def test_a_wrong_member_is_named(context, descriptor, message):
    builder = webnn.MLGraphBuilder(context)
    for call in (
        lambda: builder.input("x", descriptor),
        lambda: builder.constant(descriptor, [1, 2]),
        lambda: context.create_tensor(descriptor),
        lambda: context.create_constant_tensor(descriptor, [1, 2]),
    ):
        with pytest.raises(TypeError, match=message):
            call()


def test_arguments_must_agree_with_the_descriptor(context):
    builder = webnn.MLGraphBuilder(context)
    for message, call in {
        "its own data type": lambda: builder.input("x", DESCRIPTORS[0], "float32"),
        "followed by the data": lambda: builder.constant(PAIR),
        "must come first": lambda: builder.constant([1, 2], PAIR),
        "is int32, but must be float32": lambda: builder.constant(PAIR, np.int32([1, 2])),
        "has 4 bytes": lambda: builder.constant(PAIR, bytes(4)),
        "contradicts": lambda: context.create_tensor({**PAIR, "readable": False}, readable=True),
        "writable must be bool": lambda: context.create_tensor({**PAIR, "writable": "no"}),
    }.items():
        with pytest.raises(TypeError, match=message):
            call()


@needs_versioned_dlpack
def test_dlpack_copies_unless_asked_not_to(context):
    tensor = holding(context, [1, 2])
    np.from_dlpack(tensor)[0] = 9
    shared = np.from_dlpack(tensor, copy=False)
    assert shared.tolist() == [1, 2]
    assert not shared.flags.writeable
    assert np.shares_memory(shared, np.from_dlpack(tensor, copy=False))


@needs_versioned_dlpack
@pytest.mark.parametrize("copy", [None, False])
def test_an_exported_array_outlives_dispatches_and_its_tensor(copy):
    context = webnn.create_context()
    builder = webnn.MLGraphBuilder(context)
    graph = builder.build({"y": builder.input("x", PAIR) * 2})
    target, exported = holding(context, [0, 0]), []
    for step in range(4):
        context.dispatch(graph, {"x": holding(context, [step, 1])}, {"y": target})
        exported.append(np.from_dlpack(target, copy=copy))
    context.destroy()
    assert [array.tolist() for array in exported] == [[0, 2], [2, 2], [4, 2], [6, 2]]


def test_dlpack_refuses_what_cannot_be_read(context):
    destroyed = holding(context, [1, 2])
    destroyed.destroy()
    for message, tensor in [
        ("destroyed", destroyed),
        ("not readable", context.create_tensor(PAIR)),
        ("not readable", context.create_constant_tensor(PAIR, [1, 2])),
        ("DLPack", context.create_tensor([2], "int4", readable=True)),
    ]:
        with pytest.raises(BufferError, match=message):
            np.from_dlpack(tensor)


@pytest.mark.full
def test_a_tensor_on_a_device_is_copied_to_the_host():
    pytest.importorskip("jax")
    tensor = holding(webnn.create_context("xla"), [1, 2])
    assert np.from_dlpack(tensor).tolist() == [1, 2]
    with pytest.raises(BufferError, match="without a copy"):
        tensor.__dlpack__(copy=False)
