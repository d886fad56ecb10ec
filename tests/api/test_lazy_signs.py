import numpy as np
import pytest
from support.onnx_text import parse

import webnn
import webnn.onnxruntime as ort

SAME = "g (float[n] x) => (float[n] y) { y = Identity(x) }"
VALUES = [1, -2, 3]


class Lazy:
    """Like a PyTorch tensor: DLPack gives the storage and drops the flag, and NumPy's own protocol refuses."""

    def __init__(self, storage, is_negated):
        self.storage, self.is_negated = storage, is_negated
        self.shape, self.ndim, self.dtype = storage.shape, storage.ndim, "torch.float32"
        self.__dlpack__, self.__dlpack_device__ = storage.__dlpack__, storage.__dlpack_device__

    def resolve_neg(self):
        return Lazy(-self.storage, False) if self.is_negated else self

    def resolve_conj(self):
        return self

    def __array__(self, dtype=None, copy=None):
        if self.is_negated:
            raise RuntimeError("the tensor has its negative bit set")
        return self.storage


@pytest.fixture(params=[True, False], ids=["negated", "plain"])
def lazy(request):
    return Lazy(-np.float32(VALUES) if request.param else np.float32(VALUES), request.param)


def test_feeds_and_constants_keep_their_sign(any_context, lazy):
    builder = webnn.MLGraphBuilder(any_context)
    x, shared = builder.input("x", [3]), any_context.create_constant_tensor(lazy)
    terms = {"fed": x, "constant": builder.constant(lazy), "shared": builder.constant(shared)}
    graph = builder.build({name: builder.identity(term) for name, term in terms.items()})
    for _ in range(2):
        results = any_context.compute(graph, {"x": lazy})
        assert {name: array.tolist() for name, array in results.items()} == dict.fromkeys(terms, VALUES)


def test_a_written_tensor_keeps_its_sign(context, lazy):
    context.write_tensor(tensor := context.create_tensor([3], readable=True, writable=True), lazy)
    assert context.read_tensor(tensor).tolist() == VALUES


def test_models_and_sessions_keep_the_sign(lazy):
    session = ort.InferenceSession(parse(SAME).SerializeToString())
    assert session.model.run({"x": lazy})["y"].tolist() == VALUES
    updated = ort.OrtValue.ortvalue_from_shape_and_type([3], np.float32)
    updated.update_inplace(lazy)
    for given in lazy, updated, ort.OrtValue.from_dlpack(lazy), ort.OrtValue.ortvalue_from_numpy(lazy):
        assert session.run(None, {"x": given})[0].tolist() == VALUES
