"""Has `torch.export` trace a module, whatever the types of its arguments and results."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch.export import Dim, ExportedProgram

from webnn.errors import NotSupportedError
from webnn.pytorch import cleanup, state
from webnn.pytorch.layout import PLAIN, Layout
from webnn.pytorch.lengths import lengths_left_free
from webnn.pytorch.sizes import Axis, Shapes
from webnn.pytorch.snapshot import Snapshot
from webnn.pytorch.structure import Arguments, Results
from webnn.pytorch.tracing import l1_weights_kept

INNER = "module"
"""The module's name within the program, with which the names of its weights begin."""

_FIXED_AXIS = re.compile(r"L\['tensors'\]\[0\]\[(\d+)\]\.size\(\)\[(\d+)\] as dynamic but your code specialized")
_FLAT_WEIGHTS = r"The tensor attributes (\S+\._flat_weights\[\d+\],? )+were assigned"
"""Of PyTorch's own recurrent layers, which only list their parameters again."""


def export(
    module: torch.nn.Module,
    arguments: Arguments,
    axes: Sequence[Mapping[int, Axis]],
    shapes: Shapes | None,
    layout: Layout,
) -> tuple[ExportedProgram, Results]:
    """For these shapes, or else for those of the example inputs.

    A size of 1 would be taken for a constant, so an axis that must vary is traced with 2, if the module allows.
    """
    if shapes:
        return _export(module, arguments, shapes, _dynamic(axes, shapes, is_usual=False), layout)
    given = tuple(tuple(example.shape) for example in arguments.examples)
    grown = tuple(
        tuple(max(size, 2) if number in own and own[number].must_vary else size for number, size in enumerate(shape))
        for shape, own in zip(given, axes)
    )
    if grown != given:
        with suppress(NotSupportedError):
            return _export(module, arguments, grown, _dynamic(axes, grown, is_usual=True))
    return _export(module, arguments, given, _dynamic(axes, given, is_usual=True))


def _dynamic(axes: Sequence[Mapping[int, Axis]], shapes: Shapes, is_usual: bool) -> list[dict[int, Any]]:
    dynamic: list[dict[int, Any]] = [{} for _ in shapes]
    for dims, own, shape in zip(dynamic, axes, shapes):
        for number, axis in own.items():
            if is_usual and axis.must_vary:
                dims[number] = Dim.DYNAMIC  # It lets tracing narrow a range, where a named `Dim` would raise.
            elif shape[number] > 1:
                dims[number] = Dim.AUTO
    return dynamic


def _export(
    module: torch.nn.Module,
    arguments: Arguments,
    shapes: Shapes,
    dynamic: list[dict[int, Any]],
    layout: Layout = PLAIN,
) -> tuple[ExportedProgram, Results]:
    export_once, before = partial(_export_once, module, arguments, shapes, dynamic, layout), Snapshot(module)
    traced = export_once(before)
    # A variable that has changed meanwhile may have been read before that.
    return traced if before.holds() else export_once(Snapshot(module))


def _export_once(
    module: torch.nn.Module,
    arguments: Arguments,
    shapes: Shapes,
    dynamic: list[dict[int, Any]],
    layout: Layout,
    before: Snapshot,
) -> tuple[ExportedProgram, Results]:
    forms, has_effects, assigned = list[Results](), list[bool](), list[tuple[str, torch.Tensor]]()
    tensors_held = [
        (part, name, item)
        for part in module.modules()
        for name, item in vars(part).items()
        if isinstance(item, torch.Tensor)
    ]

    def call(tensors: Sequence[torch.Tensor]) -> list[Any]:
        args, kwargs = arguments.filled([tensors[first] for first in layout.repeats] or tensors)
        effects = state.Effects(module)
        with _reassigned_buffers_written(module):
            form, values = Results.split(module(*args, **kwargs))
        forms.append(form)
        has_effects.append(not effects.are_none())
        assigned.extend((name, item) for part, name, item in tensors_held if vars(part).get(name) is not item)
        return values

    def examples() -> list[torch.Tensor]:
        if layout.strides:
            return [x.new_empty_strided(*each) for x, *each in zip(arguments.examples, shapes, layout.strides)]
        return [example.new_empty(shape) for example, shape in zip(arguments.examples, shapes)]

    def trace_twice(twice: Callable[..., list[Any]]) -> ExportedProgram:
        with cleanup.fakes_removed(module):
            return _traced(module, twice, arguments.names, [examples(), examples()], None)

    with cleanup.fakes_removed(module):
        exported = _traced(module, call, arguments.names, [examples()], [dynamic])
        after = Snapshot(module) if any(has_effects) else None
    results = forms[-1]
    for name, item in assigned:
        if any(item is constant for constant in exported.constants.values()):
            state.refuse(f'keeps state in its attribute "{name}" and not in a buffer')
    if after:
        state.check_nothing_was_handed_out(before, after)
        state.check_second_call(module, call, trace_twice, exported, examples())
    if not results.paths:
        raise NotSupportedError("a model needs at least one tensor among its results")
    return exported, results


def _traced(
    module: torch.nn.Module,
    function: Callable[..., list[Any]],
    names: Sequence[str],
    inputs: list[list[torch.Tensor]],
    dynamic: Any,
) -> ExportedProgram:
    """Through a module that takes and gives only tensors, so that `torch.export` need not know any other type."""
    wrapper = type("Flattened", (torch.nn.Module,), {"forward": lambda self, tensors: function(*tensors)})()
    wrapper.add_module(INNER, module)
    try:
        with cleanup.restored(module), l1_weights_kept(), lengths_left_free(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", _FLAT_WEIGHTS)
            return torch.export.export(wrapper, (inputs,), dynamic_shapes=dynamic and (dynamic,), strict=False)
    except Exception as error:  # It runs the user's code.
        if fixed := _FIXED_AXIS.search(str(error)):
            raise NotSupportedError(
                f'the module can be traced for only one size of axis {fixed[2]} of "{names[int(fixed[1])]}"; leave '
                'that axis out of dynamic_shapes, or use torch.compile(module, backend="webnn"), which traces each size'
            ) from error
        shapes = ", ".join(f"{name} of the shape {list(tensor.shape)}" for name, tensor in zip(names, inputs[0]))
        raise NotSupportedError(
            f"torch.export cannot trace the module for {shapes}. If the module itself takes that, "
            'torch.compile(module, backend="webnn") does too, and leaves to PyTorch what it cannot trace.\n'
            f"{type(error).__name__}: {str(error).strip():.1000}"
        ) from error


@contextmanager
def _reassigned_buffers_written(root: torch.nn.Module) -> Iterator[None]:
    """`torch.export` loses what a submodule assigns to a buffer, so this writes it in place."""
    before = [(module, name, buffer) for module in root.modules() for name, buffer in module._buffers.items()]
    yield
    changed = [
        (module, name, old, new) for module, name, old in before if (new := module._buffers.get(name)) is not old
    ]
    for _, name, old, new in changed:
        if old is None or new is None or old.shape != new.shape or old.dtype != new.dtype:
            raise NotSupportedError(f'it replaces the buffer "{name}" with one of another shape or type')
    for (module, name, old, _), value in zip(changed, [new.clone() for *_, new in changed]):
        module._buffers[name] = old.copy_(value)
