"""A file or a library that is made from a module gives the module's results, or refuses the sizes."""

import io
import math

import pytest
import torch
import torch.nn.functional as F
from support.libraries import loaded
from support.pytorch import assert_same
from torch import nn
from torch.export import Dim

import webnn

pytestmark = [pytest.mark.pytorch, pytest.mark.filterwarnings("error::webnn.FallbackWarning")]


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def check_export(model, module, folder, taken, refused=()):
    webnn.export(model, path := folder / "model.onnx")
    exported = webnn.load(path)
    for size in taken:
        x = torch.randn(3, size)
        assert_same(torch.tensor(exported.run({"x": x.numpy()})["output"]), module(x))
    for size in refused:
        with pytest.raises(TypeError, match="takes another path"):
            exported.run({"x": torch.randn(3, size).numpy()})


@pytest.mark.parametrize(
    "function, taken, refused",
    [
        (lambda x: F.adaptive_avg_pool1d(x, 4), [6, 10], [4, 8]),
        (lambda x: x.split(4, 1)[-1] * 2, [5, 8], [9]),
        (lambda x: x * (2 if math.ceil(x.shape[1] / 4) == 2 else 3), [5, 8], [4, 9]),
        (lambda x: x * (2 if math.floor(x.shape[1] / 4) == 1 else 3), [4, 7], [3, 8]),
        (lambda x: x.T.reshape(-1) * 2, [1, 9], []),
        (lambda x: F.group_norm(F.interpolate(x[None], scale_factor=0.5), 1).flatten(1), [2, 9], []),
    ],
)
def test_an_operator_that_asks_for_a_size(function, taken, refused, tmp_path):
    model = webnn.load(Applying(function), example_inputs=torch.randn(3, 6), dynamic_shapes=({1: "n"},))
    check_export(model, function, tmp_path, taken, refused)


def test_the_choice_of_a_convolution_kernel_refuses_no_batch(tmp_path):
    module, threads = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 1)), torch.get_num_threads()
    torch.set_num_threads(1)  # Then PyTorch asks whether the batch is below 16.
    try:
        model = webnn.load(module, example_inputs=torch.randn(2, 3, 8, 8), dynamic_shapes=({0: "b", 2: "h", 3: "w"},))
    finally:
        torch.set_num_threads(threads)
    assert model.output_shapes({"input": (20, 3, 3, 3)}) == {"output": (20, 8, 1, 1)}


@pytest.mark.parametrize(
    "function, dim, taken, refused",
    [
        (lambda x: x * (2 if 2 < x.shape[1] < 8 else 3), Dim("n", min=3, max=7), [3, 7], [2, 8]),
        (lambda x: x * (2 if x.shape[1] % 3 else 3), Dim.AUTO, [9], [7]),
        (lambda x: x * (2 if x.shape[1] % 2 else 3), 2 * Dim("n"), [8], [7]),
        (lambda x: x.squeeze(1) * 2, Dim.AUTO, [2], [1]),
    ],
)
def test_a_saved_program_keeps_its_limits(function, dim, taken, refused, tmp_path):
    program = torch.export.export(Applying(function), (torch.randn(3, 6),), dynamic_shapes=({1: dim},))
    torch.export.save(program, file := io.BytesIO())
    check_export(webnn.load(torch.export.load(io.BytesIO(file.getvalue()))), function, tmp_path, taken, refused)


@pytest.mark.parametrize("size", [1, 9])
def test_fixed_sizes_choose_the_path(size, tmp_path):
    module, x = Applying(lambda x: x * (2 if 1 < x.shape[1] < 8 else 3)), torch.randn(3, 6)
    model = webnn.load(module, example_inputs=x, dynamic_shapes=({1: "n"},), dimensions={"n": size})
    check_export(model, module, tmp_path, [size])


def test_a_fixed_size_need_not_go_with_the_rest_of_the_example(tmp_path):
    module, x = Applying(lambda x: x.narrow(1, 0, x.shape[0]) * 2), torch.randn(2, 2)
    model = webnn.load(module, example_inputs=x, dynamic_shapes=({0: "rows", 1: "n"},), dimensions={"rows": 3})
    check_export(model, module, tmp_path, [5])


class Summing(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        return x * self.total.add_(x.sum(0))


def test_a_library_goes_on_from_the_buffers(tmp_path):
    module, x = Summing(), torch.randn(3, 4)
    model = webnn.load(module, example_inputs=x, dynamic_shapes=({0: "n"},))
    model(x)
    library = loaded(model, tmp_path, dimensions={"n": 3})
    for _ in range(2):
        (result,) = library.run({"x": x.numpy()}).values()
        assert_same(torch.tensor(result), module(x))
