"""A call behaves as in eager PyTorch, by either route."""

import collections
import dataclasses
import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.pytorch import Calling, assert_same, by_compile, one_fallback
from torch import nn

import webnn
from webnn.pytorch import tensors

pytestmark = [pytest.mark.pytorch, pytest.mark.filterwarnings("error::webnn.FallbackWarning")]

Pair = collections.namedtuple("Pair", "low high")


@dataclasses.dataclass
class Answer:
    score: torch.Tensor
    note: str


@torch.library.custom_op("tests::reversed_rows", mutates_args=())
def reversed_rows(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(x.numpy()[::-1].copy())


reversed_rows.register_fake(lambda x: x.new_empty(x.shape))


def test_outputs_keep_their_structure(route):
    module, x = (
        Calling(lambda x: {"x": x + 1, "rest": [Pair(x.min(), x.max()), None, 3, Answer(-x, "a")]}),
        torch.randn(3),
    )
    actual, expected = route(module, x)(x), module(x)
    answer = actual["rest"].pop()
    assert type(answer) is Answer and answer.note == "a" and torch.equal(answer.score, expected["rest"].pop().score)
    assert_same(actual, expected)


def test_the_engine_reads_and_writes_the_callers_tensors(route, monkeypatch):
    addresses, run = [], webnn.Model.run

    def spy(model, feeds):
        results = run(model, feeds)
        addresses.extend(array.ctypes.data for array in (*feeds.values(), *results.values()))
        return results

    monkeypatch.setattr(webnn.Model, "run", spy)
    x = torch.randn(5, 8)[1:]
    y = route(nn.Linear(8, 3), x)(x)
    assert addresses == [x.data_ptr(), y.data_ptr()]


def test_odd_tensors_are_not_copied():
    x = torch.randn(4, 6).bfloat16()[1:, ::2]
    array = tensors.as_array(x)
    assert array.ctypes.data == x.data_ptr() and array.tolist() == x.tolist()
    assert x.untyped_storage().resizable()
    result = np.ones(3, array.dtype)
    assert tensors.as_tensor(result).data_ptr() == result.ctypes.data


INPUTS = {
    "transposed": lambda: torch.randn(4, 3).t(),
    "strided": lambda: torch.randn(5, 9)[1:, ::2],
    "broadcast": lambda: torch.randn(3).expand(2, 3),
    "channels last": lambda: torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
    "negated lazily": lambda: torch.randn(3, dtype=torch.complex64).conj().imag,
    "no axes": lambda: torch.tensor(1.5),
    "empty": lambda: torch.randn(0, 3),
    "bfloat16": lambda: torch.randn(3).bfloat16(),
    "float16": lambda: torch.randn(3).half(),
    "float64": lambda: torch.randn(3).double(),
    "complex": lambda: torch.randn(3, dtype=torch.complex64),
    "uint8": lambda: torch.arange(200, 203, dtype=torch.uint8),
    "bool": lambda: torch.tensor([True, False]),
}


@pytest.mark.parametrize("kind", INPUTS)
def test_kinds_of_input(route, kind):
    module, x = Calling(lambda x: x * 2), INPUTS[kind]()
    assert_same(route(module, x)(x), module(x))


def test_compiled_outputs_have_the_strides_of_eager_ones():
    module, x = Calling(lambda x: x.permute(2, 0, 1) + 1), torch.randn(2, 3, 4)
    assert_same(result := by_compile(module)(x), module(x))
    assert result.stride() == module(x).stride()


def test_changed_inputs(route):
    def change(x, y):
        x[1:].mul_(2)
        y.add_(x.sum())
        return x, x[0], y + 1

    x, y = torch.randn(3, 2), torch.randn(2, 4).t()
    twins, fast = (x.clone(), y.clone()), route(Calling(change), x, y)
    for _ in range(2):
        assert_same((outputs := fast(x, y), x, y), (change(*twins), *twins))
    assert outputs[0] is x and outputs[1].data_ptr() == x.data_ptr()


def test_changed_inputs_that_overlap(route):
    module, apart = Calling(lambda x, y: x.add_(1) * y), torch.arange(6.0)
    fast = route(module, apart[:3], apart[3:])
    assert fast(apart[:3], apart[3:]).tolist() == [3, 8, 15]
    shared = torch.arange(6.0)
    with one_fallback("shares its memory"):
        assert fast(shared[:3], shared[2:5]).tolist() == [3, 6, 12]


def test_a_changed_buffer(route):
    class Summing(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2))
            self.register_buffer("count", torch.tensor(0))

        def forward(self, x):
            self.total += x
            self.count = self.count + 1
            return self.total / self.count

    module, x = Summing(), torch.ones(2)
    fast = route(module, x)
    assert [fast(x * step).tolist() for step in (1, 3)] == [[1, 1], [2, 2]]
    module.total.zero_()
    assert fast(x * 6).tolist() == [2, 2] and module.count == 3


def test_outputs_that_are_views(route):
    def views(x):
        y = x + 1
        return x, x.t()[1], y, y.view(-1), x.clone(), y.clone()

    x = torch.zeros(2, 2)
    outputs, expected = route(Calling(views), x)(x), views(x.clone())
    for each in outputs, expected:
        each[0].add_(3)
        each[2].add_(5)
    assert_same(outputs, expected)
    assert outputs[0] is x


def test_the_same_tensor_twice(route):
    module, x, y = Calling(lambda x, y: x - 2 * y), torch.randn(3), torch.randn(3)
    fast = route(module, x, x)
    assert_same((fast(x, x), fast(x, y)), (-x, x - 2 * y))


def test_autocast(route):
    module, x = nn.Sequential(nn.Linear(8, 8), nn.ReLU()), torch.randn(2, 8)
    fast = route(module, x)
    with torch.autocast("cpu", torch.bfloat16):
        assert_same(fast(x), module(x), tolerance=2**-6)
    assert_same(fast(x), module(x))


@pytest.mark.parametrize("is_inside", [False, True])
def test_an_lstm_under_autocast(route, is_inside):
    class Mixed(nn.LSTM):
        def forward(self, x):
            with torch.autocast("cpu", torch.bfloat16):
                return super().forward(x)

    module, x = (Mixed if is_inside else nn.LSTM)(4, 6).eval(), torch.randn(3, 2, 4)
    with torch.autocast("cpu", torch.bfloat16, enabled=not is_inside), one_fallback("LSTM under autocast"):
        assert_same(route(module, x)(x), module(x))


def test_modes_that_are_set_inside(route):
    def inside(x):
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
            return x @ x

    x = torch.eye(4) * 3
    with torch.enable_grad():
        assert_same(route(Calling(inside), x)(x), inside(x))


def test_inference_mode(route):
    with torch.inference_mode():
        module, x = nn.Linear(4, 4), torch.randn(2, 4)
        fast = route(module, x)
        assert_same(fast(x), module(x))
        module.weight.mul_(2)
        assert_same(fast(x), module(x))


def test_gradients(route):
    module, x = nn.Linear(4, 4), torch.randn(2, 4, requires_grad=True)
    fast = route(module, x)
    with torch.enable_grad(), one_fallback("gradients"):
        for _ in range(2):
            fast(x).sum().backward()
    assert_same(x.grad, 2 * module.weight.sum(0).expand(2, 4))
    assert_same(module.bias.grad, torch.full([4], 4.0))
    assert not fast(x).requires_grad


def test_frozen_parameters_need_no_gradients(route):
    module, x = nn.Linear(4, 4).requires_grad_(False), torch.randn(2, 4)
    with torch.enable_grad():
        assert_same(route(module, x)(x), module(x))


def test_one_warning_for_several_graphs():
    layer = nn.Linear(4, 4)

    def broken(x):
        x = layer(x)
        torch._dynamo.graph_break()
        return layer(x)

    fast, x = by_compile(broken), torch.randn(2, 4)
    assert_same(fast(x), broken(x))
    with torch.enable_grad(), one_fallback("gradients"):
        assert fast(x).requires_grad


def test_only_an_unknown_operator_runs_in_pytorch(route):
    module, x = Calling(lambda x: reversed_rows(x.sin().t()).cos()), torch.randn(3, 4)
    with one_fallback("part of the module runs in PyTorch, because tests.reversed_rows"):
        fast = route(module, x)
        assert_same(fast(x), module(x))
    with torch.profiler.profile() as profile:
        fast(x)
    assert not {"aten::sin", "aten::cos"} & {event.name for event in profile.events()}


def test_a_fallback_can_be_forbidden(route):
    module, x = Calling(reversed_rows), torch.randn(3, 4)
    with pytest.raises(webnn.NotSupportedError, match=r"fallback=False.*reversed_rows"):
        route(module, x, context=webnn.create_context(fallback=False))(x)


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: F.dropout(x.exp(), 0.5) + 1,
        lambda x: (torch.rand(3), torch.randn_like(x) * x)[1],
        lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.5),
    ],
)
def test_random_numbers_follow_the_seed(route, draw):
    x, results = torch.randn(1, 2, 4, 8), []
    with one_fallback("random generator"):
        for function in route(Calling(draw), x), draw:
            torch.manual_seed(1)
            results.append([function(x), function(x)])
    assert_same(*results)


def test_an_input_that_changes_its_shape():
    x = torch.ones(2, 3)
    with one_fallback("changes the shape"):
        assert webnn.load(Calling(lambda x: x.t_() + 1), example_inputs=x)(x).shape == x.shape == (3, 2)


def test_another_device():
    with one_fallback('device "meta"'):
        assert by_compile(lambda x: x + 1)(torch.ones(2, device="meta")).is_meta


def test_a_graph_break_for_an_operator():
    module, x = Calling(lambda x: (x + 1).nonzero() * 2), torch.tensor([-1.0, 2.0])
    with one_fallback("breaks the graph"):
        assert_same(by_compile(module)(x), module(x))
    assert_same(torch.compile(module, backend="webnn", fullgraph=True)(x), module(x))
    assert_same(webnn.load(module, example_inputs=x)(x + 5), module(x + 5))


def test_a_graph_break_for_a_packed_sequence():
    layer, x = nn.GRU(4, 6), torch.randn(3, 2, 4)
    module = Calling(lambda x: layer(nn.utils.rnn.pack_padded_sequence(x * 2, [3, 1]))[1])
    with one_fallback("packed sequences"):
        assert_same(by_compile(module)(x), module(x))


@pytest.mark.filterwarnings("error:The tensor attributes")
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_layers(route, kind):
    module, x = kind(4, 6, num_layers=2, bidirectional=True, batch_first=True).eval(), torch.randn(2, 3, 4)
    fast = route(module, x)
    assert_same(fast(x), module(x))
    with torch.profiler.profile() as profile:
        fast(x)
    assert not {"aten::lstm", "aten::gru", "aten::rnn_tanh"} & {event.name for event in profile.events()}


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fused_layers_of_pytorch(route, norm_first):
    layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True, norm_first=norm_first).eval()
    padding, future = torch.tensor([[False] * 3, [False, False, True]]), torch.ones(3, 3).triu(1).bool()
    module = Calling(
        lambda x, padding, future: [
            layer(x, src_key_padding_mask=padding),
            layer(x, future, padding),
            layer.self_attn(x, x, x, attn_mask=future),
            layer.self_attn(x, x, x, need_weights=False),
        ]
    )
    module.layer, inputs = layer, (torch.randn(2, 3, 8), padding, future)
    assert_same(route(module, *inputs)(*inputs), module(*inputs))


def test_a_condition(route):
    module, x = Calling(lambda x: torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x * 2, (x,))), torch.ones(3)
    fast = route(module, x)
    assert_same((fast(x), fast(-x)), (x.sin(), -2 * x))


def test_an_assertion_on_data():
    def checked(x):
        torch._assert_async((x > 0).all(), "not positive")  # What Dynamo makes of an assert that pytest has left alone.
        return x.log()

    fast = torch.compile(checked, backend="webnn", fullgraph=True)
    assert fast(torch.ones(2)).tolist() == [0, 0]
    with pytest.raises(RuntimeError, match="not positive"):
        fast(torch.zeros(2))


def test_numbers_that_vary():
    def scale(x, factor, shift):
        return x[:shift] * (factor / 3) + shift

    fast, x = by_compile(scale), torch.randn(5)
    for arguments in (0.5, 1), (1.5, 2), (2.5, -3), (0.1, 4):
        assert_same(fast(x, *arguments), scale(x, *arguments))


@pytest.mark.parametrize("backend", ["reference", "onnxruntime", "xla"])
def test_other_back_ends(backend):
    module = nn.Sequential(nn.Linear(4, 6), nn.GELU(), nn.Flatten(0))
    context = webnn.create_context(backend, fallback=False)
    x, shapes = torch.randn(2, 4), ({0: "rows"},)
    loaded = webnn.load(module, context, example_inputs=x, dynamic_shapes=shapes)
    compiled = torch.compile(module, backend="webnn", dynamic=True, options={"backend": backend, "fallback": False})
    for x in torch.randn(2, 4), torch.randn(5, 4):
        assert_same((loaded(x), compiled(x)), (module(x), module(x)))
        module[0].weight.mul_(2)
    assert loaded.context is context


def test_an_unknown_option():
    with pytest.raises(Exception, match='the option "thread" does not fit'):
        torch.compile(nn.ReLU(), backend="webnn", options={"thread": 1})(torch.ones(2))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.contiguous().add_(1) * 2,
        lambda x: x.t().contiguous().add_(1) * 2,
        lambda x: x.reshape(-1).add_(1) * 2,
        lambda x: x.t().reshape(-1).split(2)[1].add_(1) * 2,
        lambda x: x.as_strided([2], [1]) + 1,
    ],
)
def test_a_module_that_depends_on_the_layout_of_an_input(route, function):
    warnings.filterwarnings("ignore", ".*as_strided", webnn.FallbackWarning)
    fast = route(Calling(function), torch.zeros(3, 2))
    for x in torch.randn(3, 2), torch.randn(2, 3).t(), torch.randn(3, 2):
        twin = x.clone()
        assert_same((fast(x), x), (function(twin), twin))


@pytest.mark.parametrize("function", [lambda a, b: a * 2 if a is b else a - b, lambda a, b: a.add_(1) * b])
def test_one_tensor_in_two_places(route, function):
    warnings.filterwarnings("ignore", ".*shares its memory", webnn.FallbackWarning)
    x, y = torch.randn(3), torch.randn(3)
    fast = route(Calling(function), x, x)
    for _ in range(2):
        twin, other = x.clone(), y.clone()
        assert_same([fast(x, x), fast(x, y), x], [function(twin, twin), function(twin, other), twin])
