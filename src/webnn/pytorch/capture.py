"""A module or an `ExportedProgram`, as it was traced at one time and for one range of inputs."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.fx import Node
from torch.fx.experimental import _config as shape_config
from torch.fx.experimental.symbolic_shapes import PropagateUnbackedSymInts
from torch.utils import _pytree as pytree

from webnn.errors import BadFeedError, NotSupportedError
from webnn.ir import DataType, Graph, Signature, TensorType, dims
from webnn.pytorch.assumptions import with_assumptions
from webnn.pytorch.exporting import INNER, export
from webnn.pytorch.function import Fallbacks, Function, attempt
from webnn.pytorch.layout import PLAIN, Layout, layout_of, may_write_to_an_input
from webnn.pytorch.pieces import Interface
from webnn.pytorch.program import Program
from webnn.pytorch.sizes import Axis, Shapes, conditions_of, fits, size_names, squeezes_varying_axis, with_sizes
from webnn.pytorch.snapshot import Snapshot
from webnn.pytorch.structure import Arguments, Results, unique_names
from webnn.pytorch.tensors import DATA_TYPES
from webnn.pytorch.tracing import trace

_WEIGHTS = InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR
_KEPT_SHAPES = 4096


@dataclass(frozen=True)
class Request:
    """What the user has asked to load."""

    source: torch.nn.Module | ExportedProgram
    arguments: Arguments
    axes: Sequence[Mapping[int, Axis]]
    pinned: Mapping[str, int]
    fallbacks: Fallbacks


def arguments_of(exported: ExportedProgram) -> Arguments:
    specs = exported.graph_signature.input_specs
    if odd := [spec.arg.name for spec in specs if spec.kind not in (*_WEIGHTS, InputKind.USER_INPUT)]:
        raise NotSupportedError(f"the program takes {odd[0]}, which is no tensor")
    given = [value for spec, value in _placeholders(exported) if spec.kind is InputKind.USER_INPUT]
    if any(isinstance(value, torch.SymInt) for value in given):
        raise NotSupportedError("the program takes an integer that may vary; export it with a tensor in its place")
    args, kwargs = pytree.tree_unflatten(given, exported.call_spec.in_spec)
    names = exported.module_call_graph[0].signature.forward_arg_names or []
    names = names[: len(args)] if len(names) >= len(args) else [f"input_{number}" for number in range(len(args))]
    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in (*names, *kwargs)]
    return Arguments(inspect.Signature(parameters), args, kwargs)


class Capture:
    """Its function takes the weights, and then the user's tensors."""

    def __init__(self, request: Request, shapes: Shapes | None, layout: Layout = PLAIN) -> None:
        """`shapes` are those of inputs that the trace for the example inputs does not fit."""
        self.layout = layout
        self._request, self._autocast, self.is_usual = request, _autocast(), shapes is None
        with torch.no_grad(), shape_config.patch(backed_size_oblivious=True):
            if isinstance(request.source, ExportedProgram):
                if shapes is not None:
                    raise BadFeedError(
                        f"the program was not exported for inputs of the shapes {', '.join(str([*x]) for x in shapes)}"
                    )
                self._exported, prefix = request.source, ""
                results = pytree.tree_unflatten(_user_outputs(self._exported), self._exported.call_spec.out_spec)
                self.results, _ = Results.split(results)
            else:
                self._exported, self.results = export(request.source, request.arguments, request.axes, shapes, layout)
                prefix = f"{INNER}."
            self._read_inputs(prefix)
            self._snapshot = Snapshot(request.source, self.weights)
            self.output_names = unique_names(self.results.paths, "output", {*request.arguments.names, *self._names})
            self._sizes = size_names(self._examples, request.arguments.names, request.axes)
            if unknown := request.pinned.keys() - self._sizes.values() if self.is_usual else ():
                known = ", ".join(sorted(self._sizes.values())) or "none"
                raise TypeError(f"the model has no dimension named {', '.join(unknown)}; it has {known}")
            self.function = Function(self._call, attempt(self._program, self.weights), request.fallbacks)
        self._verdicts: dict[Shapes, bool] = {}
        self._guarded: tuple[Graph, Graph] | None = None

    def takes(self, shapes: Shapes) -> bool:
        if (verdict := self._verdicts.get(shapes)) is None:
            if len(self._verdicts) >= _KEPT_SHAPES:
                self._verdicts.clear()
            if self.is_usual:
                self._check(shapes)
            self._verdicts[shapes] = verdict = self._fits(shapes)
        return verdict

    def _check(self, shapes: Shapes) -> None:
        """Raises for shapes that the user has not allowed."""
        request = self._request
        spelled = [(*shape, 2) if x.is_complex() else shape for shape, x in zip(shapes, self._examples)]
        try:
            self.signature.sizes(dict(zip(request.arguments.names, spelled)))
        except BadFeedError as error:
            raise BadFeedError(f"{error}; dynamic_shapes says which axes may vary") from None
        for name, axes, shape in zip(request.arguments.names, request.axes, shapes):
            for number, axis in axes.items():
                axis.check(name, number, shape[number])

    def guarded(self, graph: Graph) -> Graph:
        """`graph`, which is the translation of this trace, made to refuse sizes for which the module does otherwise."""
        if not self._guarded or self._guarded[0] is not graph:
            examples = dict(zip(self._request.arguments.names, self._examples))
            if self._stored_guards:  # Asking them of symbolic sizes makes guards of them again.
                self._stored_guards(*pytree.tree_leaves(self._request.arguments.filled(self._examples)))
            conditions = conditions_of(self._exported) if self._exported is self._request.source else []
            self._guarded = graph, with_assumptions(graph, examples, self._fake_mode.shape_env.guards, conditions)
        return self._guarded[1]

    @cached_property
    def pinned_shapes(self) -> Shapes | None:
        """Those that were traced, with the sizes that the user has fixed."""
        if not (pinned := self._request.pinned):
            return None
        return with_sizes(self._examples, {key: pinned[name] for key, name in self._sizes.items() if name in pinned})

    def layout_of(self, tensors: Sequence[torch.Tensor], shapes: Shapes) -> Layout:
        """That of the trace which these arguments need."""
        if isinstance(self._request.source, ExportedProgram):
            return PLAIN
        return layout_of(tensors, shapes, self._depends_on_strides)

    @cached_property
    def _depends_on_strides(self) -> bool:
        """Strides decide what `as_strided` reads, and whether a write after `contiguous` reaches an input."""
        program = self.function.program
        if may_write_to_an_input(self._exported):
            return True
        if not isinstance(program, Program):
            return False
        trace = program.trace
        reads_strides = trace.module.graph.find_nodes(op="call_function", target=torch.ops.aten.as_strided.default)
        return bool(reads_strides) or any(node in trace.updates for node in trace.inputs[len(self.weights) :])

    def is_current(self) -> bool:
        return self._autocast == _autocast() and self._snapshot.holds()

    def is_obsolete(self) -> bool:
        return self._snapshot.has_lost_weights()

    @property
    def output_examples(self) -> list[Any]:
        return [value for value in _user_outputs(self._exported) if not _is_constant(value)]

    @cached_property
    def signature(self) -> Signature:
        """As PyTorch knows it."""
        return Signature(
            dict(zip(self._request.arguments.names, map(self._type_of, self._examples))),
            dict(zip(self.output_names, map(self._type_of, self.output_examples))),
        )

    def _type_of(self, value: Any) -> TensorType:
        if not isinstance(value, torch.Tensor):
            return TensorType(DataType.float32 if isinstance(value, torch.SymFloat) else DataType.int64, [])
        if value.dtype.to_real() not in DATA_TYPES:
            raise NotSupportedError(f"a model cannot take or give the data type {value.dtype}")
        names = [self._sizes.get(str(size), str(size)) for size in value.shape]
        shape = [int(name) if name.isdecimal() else self._request.pinned.get(name, dims.named(name)) for name in names]
        return TensorType(DATA_TYPES[value.dtype.to_real()], [*shape, 2] if value.is_complex() else shape)

    def _read_inputs(self, prefix: str) -> None:
        held = {**self._exported.state_dict, **self._exported.constants}
        pairs = _placeholders(self._exported)
        weights = [(spec, value) for spec, value in pairs if spec.kind in _WEIGHTS]
        self.weights = [held[spec.target] for spec, _ in weights]
        self._names = [spec.target.removeprefix(prefix) for spec, _ in weights]
        self._examples = [value for spec, value in pairs[len(weights) :] if isinstance(value, torch.Tensor)]
        self._traced_with = [value for _, value in pairs]
        self._prefix = prefix
        self._fake_mode = torch._guards.detect_fake_mode(self._traced_with)
        if not self._examples:
            raise NotSupportedError("a model needs at least one tensor among its inputs")

    def _call(self, *tensors: torch.Tensor, run: Any = None) -> list[Any]:
        """Runs the exported graph in PyTorch. One that was made functional gives what it would have written."""
        rest, signature = iter(tensors), self._exported.graph_signature
        inputs = [next(rest) if isinstance(value, torch.Tensor) else value for value in self._traced_with]
        by_name = {spec.target or spec.arg.name: value for spec, value in zip(signature.input_specs, inputs)}
        outputs = []
        for spec, value in zip(signature.output_specs, (run or self._exported.graph_module)(*inputs)):
            if spec.kind is not OutputKind.USER_OUTPUT:
                by_name[spec.target].copy_(value)
            elif not isinstance(spec.arg, ConstantArgument):
                outputs.append(value)
        return outputs

    def _program(self) -> Program:
        run = PropagateUnbackedSymInts(self._exported.graph_module).run
        examples = [value for value in self._traced_with if isinstance(value, torch.Tensor)]
        traced = trace(lambda *tensors: self._call(*tensors, run=run), examples, self._fake_mode)
        graph, count = traced.module.graph, len(self.weights)
        for node in graph.nodes:
            paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
            node.meta["path"] = f"{paths[-1]}.".removeprefix(self._prefix)[:-1] if paths else ""
        taken = self._request.arguments.names
        names = [f"{name}.weight" if name in taken else name for name in self._names]
        inputs, weights = dict(zip(traced.inputs[count:], taken)), dict(zip(traced.inputs, names))
        outputs = {name: _computed(output, graph) for name, output in zip(self.output_names, traced.outputs)}
        outputs |= {f"{(inputs | weights)[old]}.next": _computed(new, graph) for old, new in traced.updates.items()}
        interface = Interface(inputs, weights, outputs, self._sizes, self._request.pinned)
        return Program(traced, traced.inputs[:count], interface, self._request.fallbacks.context)

    def _fits(self, shapes: Shapes) -> bool:
        if not fits(self._examples, shapes, self._fake_mode.shape_env, squeezes_varying_axis(self._exported.graph)):
            return False
        if self._stored_guards:
            args, kwargs = self._request.arguments.filled([torch.empty(shape, device="meta") for shape in shapes])
            try:
                self._stored_guards(*pytree.tree_leaves((args, kwargs)))
            except AssertionError:
                return False
        return True

    @cached_property
    def _stored_guards(self) -> Any:
        """A program that was read from a file has its guards only as text."""
        if self._exported is self._request.source and self._exported._guards_code:
            return getattr(self._exported.module(), "_guards_fn", None)
        return None


def _placeholders(exported: ExportedProgram) -> list[tuple[Any, Any]]:
    """The description and the fake value of each input."""
    nodes = exported.graph.find_nodes(op="placeholder")
    return [
        (spec, getattr(spec.arg, "value", node.meta.get("val")))
        for spec, node in zip(exported.graph_signature.input_specs, nodes)
    ]


def _user_outputs(exported: ExportedProgram) -> list[Any]:
    pairs = zip(exported.graph_signature.output_specs, exported.graph.output_node().args[0])
    outputs = [output for spec, output in pairs if spec.kind is OutputKind.USER_OUTPUT]
    return [output.meta["val"] if isinstance(output, Node) else output for output in outputs]


def _is_constant(value: Any) -> bool:
    return isinstance(value, bool | int | float | str | None)


def _computed(output: Any, graph: torch.fx.Graph) -> Node:
    """A node of the graph's own that has this value."""
    if not isinstance(output, Node):
        raise NotSupportedError("it returns a size that turns out to be constant")
    if output.op == "call_function":
        return output
    with graph.inserting_before(graph.output_node()):
        copy = graph.call_function(torch.ops.aten.clone.default, (output,))
    copy.meta["val"] = output.meta["val"]
    return copy


def _autocast() -> torch.dtype | None:
    return torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None
