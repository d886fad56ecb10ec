"""The model that `webnn.load` makes of a module or an `ExportedProgram`."""

from __future__ import annotations

import inspect
import io
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

import torch
from torch.export import ExportedProgram

from webnn import progress, stopping
from webnn.api.context import MLContext
from webnn.api.graph import Compiled
from webnn.api.model import Feed, Model, checked_outputs
from webnn.api.state import State
from webnn.api.variants import Chooser, check_is_mapping
from webnn.backends import Executable
from webnn.concurrency import COMPILING
from webnn.errors import BadFeedError, NotSupportedError
from webnn.importers.hidden import StateVariable
from webnn.ir import Array, Builder, Graph, Replay, Signature
from webnn.pytorch.calling import ModuleCalling, converter_for, plain_feed
from webnn.pytorch.capture import Capture, Request, arguments_of
from webnn.pytorch.function import NEEDS_GRADIENTS, WHOLE, Fallbacks, first_oddity, need_gradients
from webnn.pytorch.layout import PLAIN, Layout
from webnn.pytorch.program import Program
from webnn.pytorch.sizes import Shapes, dynamic_axes
from webnn.pytorch.structure import Arguments
from webnn.pytorch.tensors import as_array, as_tensor

_KEPT_CAPTURES = 8


def load(
    source: Any, example_inputs: Any, dynamic_shapes: Any, context: MLContext, dimensions: Mapping[str, int]
) -> TorchModel:
    if isinstance(source, ExportedProgram):
        if example_inputs is not None or dynamic_shapes is not None:
            raise TypeError("an ExportedProgram has its inputs and sizes; leave out example_inputs and dynamic_shapes")
        arguments = arguments_of(source)
    else:
        while isinstance(source, torch._dynamo.OptimizedModule):
            source = source._orig_mod
        if isinstance(source, torch.jit.ScriptModule):
            raise NotSupportedError("a TorchScript module cannot be traced; load the module that it was made from")
        arguments = Arguments(inspect.signature(source.forward), *_split(example_inputs))
    axes = dynamic_axes(dynamic_shapes, arguments)
    return TorchModel(Request(source, arguments, axes, dimensions, Fallbacks(context)))


def _split(example_inputs: Any) -> tuple[Sequence[Any], Mapping[str, Any]]:
    if isinstance(example_inputs, torch.Tensor):
        return (example_inputs,), {}
    if isinstance(example_inputs, list | tuple):
        return example_inputs, {}
    if isinstance(example_inputs, Mapping):
        return (), example_inputs
    raise TypeError(
        "a module needs example_inputs: a tuple of its positional arguments, or a dictionary of its keyword arguments"
    )


class TorchModel(Model):
    """It is called as the module is, and follows the module's changes. All that it has of a `Model` is the latest."""

    _is_its_origin = False

    def __init__(self, request: Request) -> None:
        Compiled.__init__(self, request.fallbacks.context)
        self._request: Request | None = request
        self.dimensions, self.files, self.metadata = request.pinned, (), {}
        self._run = self._run_all
        self._captures: list[Capture] = []
        self._declared = self._new_capture(None).signature

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Takes and gives what the module does. It runs in PyTorch if an argument needs gradients."""
        request = self._request or self._refuse()
        tensors = request.arguments.tensors(args, kwargs)
        capture = self._capture_for(shapes := tuple(tuple(tensor.shape) for tensor in tensors))
        if reason := NEEDS_GRADIENTS if need_gradients(tensors) else first_oddity(tensors):
            if isinstance(request.source, torch.nn.Module):  # Its trace lacks custom gradients and inner `no_grad`.
                request.fallbacks.report(WHOLE, reason)
                return request.source(*args, **kwargs)
            return capture.results.filled(capture.function.in_pytorch([*capture.weights, *tensors], reason))
        if (layout := capture.layout_of(tensors, shapes)) is not PLAIN:
            capture = self._current(lambda each: each.layout == layout and each.takes(shapes), shapes, layout)
        with torch.no_grad():
            return capture.results.filled(capture.function(*capture.weights, *tensors))

    def run(
        self,
        feeds: Mapping[str, Feed],
        outputs: Sequence[str] | None = None,
        *,
        state: State | None = None,
        timeout: float | None = None,
    ) -> dict[str, Array]:
        if state is not None:
            self.new_state()
        if timeout is not None:
            return stopping.Stop(timeout).run(partial(self.run, feeds, outputs))
        arrays, capture = self._bind(feeds)
        names = capture.output_names if outputs is None else checked_outputs(outputs, capture.output_names)
        program = capture.function.program
        if isinstance(program, Program) and (piece := program.whole) and not program.trace.updates:
            model, weights = piece.prepare(program.values_of(capture.weights))
            return model.run(arrays | weights, names)
        # The module may write to its inputs, or return them.
        examples = (self._request or self._refuse()).arguments.examples
        tensors = [as_tensor(array.copy(), example.is_complex()) for array, example in zip(arrays.values(), examples)]
        with torch.no_grad():
            results = dict(zip(capture.output_names, capture.function(*capture.weights, *tensors)))
        return {name: as_array(torch.as_tensor(results[name])).copy() for name in names}

    def new_state(self) -> NoReturn:
        raise NotSupportedError("a model from PyTorch keeps its state in the module's buffers, and has no other")

    @property
    def signature(self) -> Signature:
        if not self._request:
            return self._declared
        capture = self._capture_for(None)
        if capture.function.fallback:
            return capture.signature
        known = self._inner(capture)[0].signature.outputs  # The importer knows more of how sizes are related.
        return Signature(capture.signature.inputs, {name: known[name] for name in capture.output_names})

    @property
    def executable(self) -> Executable:
        return self._frozen(self._capture_for(None))[0].executable

    @property
    def graph(self) -> Graph:
        capture = self._capture_for(None)
        model, buffers = self._frozen(capture)
        return _with_variables(capture.guarded(model.graph), buffers)

    @property
    def _chooser(self) -> Chooser:
        return self._frozen(self._capture_for(None))[0]._chooser

    @property
    def _calling(self) -> ModuleCalling:
        capture = self._capture_for(None)
        if isinstance(program := capture.function.program, Program) and program.trace.updates:
            raise NotSupportedError("the module writes to its buffers or inputs, which a model made from it could not")
        converters = dict(zip(capture.output_names, map(converter_for, capture.output_examples)))
        return ModuleCalling((self._request or self._refuse()).arguments.emptied(), capture.results, converters)

    def graph_for(self, feeds: Mapping[str, Any]) -> Graph:
        arrays, capture = self._bind(feeds)
        model, buffers = self._frozen(capture)
        return capture.guarded(model.graph_for(arrays | buffers))

    def executable_for(self, feeds: Mapping[str, Any]) -> tuple[Executable, Mapping[str, Any]]:
        arrays, capture = self._bind(feeds)
        model, buffers = self._frozen(capture)
        return model.executable_for(arrays | buffers)

    def destroy(self) -> None:
        super().destroy()
        self._request, self._captures = None, []

    def __reduce__(self) -> tuple[Any, ...]:
        """With the module, of which the new model follows the copy."""
        request = self._request or self._refuse()
        if isinstance(request.source, ExportedProgram):
            torch.export.save(request.source, file := io.BytesIO())
            return _from_saved_program, (file.getvalue(), self.context, self.dimensions)
        arguments = request.arguments.filled(request.arguments.examples)
        return _from_module, (request.source, arguments, request.axes, self.context, self.dimensions)

    def _run_all(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        return self.run(feeds)

    def _bind(self, feeds: Mapping[str, Any]) -> tuple[dict[str, Array], Capture]:
        check_is_mapping(feeds)
        given = {name: plain_feed(item) for name, item in feeds.items()}
        arrays = self._declared.arrays(given)
        examples = (self._request or self._refuse()).arguments.examples
        shapes = (array.shape[:-1] if x.is_complex() else array.shape for array, x in zip(arrays.values(), examples))
        return arrays, self._capture_for(tuple(shapes))

    def _capture_for(self, shapes: Shapes | None) -> Capture:
        """With None, the one for the example inputs, or for the sizes that are fixed in their place."""
        usual = self._current(lambda each: each.is_usual, None)
        if shapes is None and usual.pinned_shapes:
            try:
                return self._capture_for(usual.pinned_shapes)
            except (BadFeedError, NotSupportedError):  # The example's other sizes need not go with the fixed ones.
                usual.pinned_shapes = None
        if shapes is None or usual.takes(shapes):
            return usual
        return self._current(lambda each: each.layout is PLAIN and each.takes(shapes), shapes)

    def _current(self, suits: Callable[[Capture], bool], shapes: Shapes | None, layout: Layout = PLAIN) -> Capture:
        def find() -> Capture | None:
            return next((each for each in self._captures if suits(each) and each.is_current()), None)

        if found := find():
            return found
        with COMPILING:  # A module looks changed for as long as another thread traces it.
            return find() or self._new_capture(shapes, layout)

    @progress.shown("Compiling the module")
    def _new_capture(self, shapes: Shapes | None, layout: Layout = PLAIN) -> Capture:
        with COMPILING:
            capture = Capture(self._request or self._refuse(), shapes, layout)
            capture.function.compile(capture.weights)
            kept = [each for each in self._captures if not each.is_obsolete()]
            self._captures = [capture, *kept][:_KEPT_CAPTURES]
            return capture

    def _inner(self, capture: Capture, freeze: bool = False) -> tuple[Model, dict[str, Array]]:
        """The one compiled model, and what it is fed beside the user's inputs."""
        program = capture.function.program
        if not isinstance(program, Program) or not (piece := program.whole):
            reason = capture.function.fallback
            raise NotSupportedError(f"the model has no single graph, as some of it runs in PyTorch, because {reason}")
        values = program.values_of(capture.weights)
        if freeze:
            piece.freeze(values)
        return piece.prepare(values)

    def _frozen(self, capture: Capture) -> tuple[Model, dict[str, Array]]:
        return self._inner(capture, freeze=True)


def _with_variables(graph: Graph, buffers: Mapping[str, Array]) -> Graph:
    """The buffers that the module writes become state, which starts with their present values."""
    if not buffers:
        return graph
    with Builder() as builder:
        builder.inputs += [value for value in graph.inputs if value.name not in buffers]
        variables = {
            value.name: StateVariable(builder, value.name, value.type, buffers[value.name].copy())
            for value in graph.inputs
            if value.name in buffers
        }
        inputs = [variables.get(value.name, value) for value in graph.inputs]
        outputs = dict(zip(graph.outputs, Replay().inline(graph, inputs)))
        for name, variable in variables.items():
            variable.pass_on(outputs.pop(f"{name}.next", variable), outputs)
        return builder.finish(outputs)


def _from_saved_program(saved: bytes, context: MLContext, dimensions: Mapping[str, int]) -> TorchModel:
    return load(torch.export.load(io.BytesIO(saved)), None, None, context, dimensions)


def _from_module(
    module: torch.nn.Module, example: Any, axes: Any, context: MLContext, dimensions: Mapping[str, int]
) -> TorchModel:
    arguments = Arguments(inspect.signature(module.forward), *example)
    return TorchModel(Request(module, arguments, axes, dimensions, Fallbacks(context)))
