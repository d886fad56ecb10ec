"""A function of tensors that runs compiled where it can, and otherwise in PyTorch, with a warning."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from webnn.api.context import MLContext
from webnn.errors import FallbackWarning, NotSupportedError, warn_caller
from webnn.pytorch import operators
from webnn.pytorch.program import Program
from webnn.pytorch.tensors import oddity

NEEDS_GRADIENTS = "it needs gradients; for inference, call it under torch.no_grad() or torch.inference_mode()"
WHOLE, PART = "the module", "part of the module"

Flat = Callable[..., Sequence[Any]]


class Fallbacks:
    """Warns once for each reason, however many graphs and calls meet it."""

    def __init__(self, context: MLContext) -> None:
        self.context, self._given = context, set[str]()

    def report(self, what: str, reason: str) -> None:
        if not self.context.options.fallback:
            raise NotSupportedError(f"{what} would run in PyTorch, which fallback=False forbids, because {reason}")
        if reason not in self._given:
            self._given.add(reason)
            warn_caller(f"{what} runs in PyTorch, because {reason}", FallbackWarning)


class Function:
    def __init__(self, original: Flat, program: Program | str, fallbacks: Fallbacks) -> None:
        """In place of a program, it may have the reason why there is none."""
        self._original, self.program, self._fallbacks = original, program, fallbacks
        self._is_compiled = False

    @property
    def fallback(self) -> str | None:
        return self.program if isinstance(self.program, str) else self.program.fallback

    def compile(self, inputs: Sequence[Any]) -> None:
        """`inputs` may end after the last weight."""
        if isinstance(self.program, Program):
            try:
                self.program.compile(inputs)
            except NotSupportedError as error:
                self.program = str(error)
        self._report()
        self._is_compiled = True

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        if not self._is_compiled:
            self.compile(inputs)
        if isinstance(program := self.program, str):
            return self.in_pytorch(inputs, program)
        if _have_tangents(inputs):
            return self.in_pytorch(inputs, "it needs forward-mode gradients")
        if program.changes_shared_memory(inputs):
            return self.in_pytorch(inputs, "it changes an input that shares its memory with another")
        try:
            outputs = program.run(inputs)
        except NotSupportedError as error:
            self.program = str(error)
            return self.in_pytorch(inputs, self.program)
        self._report()
        return outputs

    def in_pytorch(self, inputs: Sequence[Any], reason: str) -> Sequence[Any]:
        self._fallbacks.report(WHOLE, reason)
        return self._original(*inputs)

    def _report(self) -> None:
        if reason := self.fallback:
            self._fallbacks.report(WHOLE if isinstance(self.program, str) else PART, reason)


def attempt(make: Callable[[], Program], inputs: Sequence[Any]) -> Program | str:
    """The program, or why there can be none."""
    operators.exporter_version()  # A missing package is an error, and no reason to fall back.
    if reason := first_oddity(inputs):
        return reason
    try:
        return make()
    except NotSupportedError as error:
        return str(error)


def need_gradients(tensors: Sequence[torch.Tensor]) -> bool:
    return (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)) or _have_tangents(tensors)


def _have_tangents(inputs: Sequence[Any]) -> bool:
    return forward_ad._current_level >= 0 and any(
        forward_ad.unpack_dual(each).tangent is not None for each in inputs if isinstance(each, torch.Tensor)
    )


def first_oddity(inputs: Sequence[Any]) -> str | None:
    return next(filter(None, (oddity(each) for each in inputs if isinstance(each, torch.Tensor))), None)
