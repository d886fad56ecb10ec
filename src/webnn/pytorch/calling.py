"""Lets a model that was made from a module, such as a quantised one, be called as the module is."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from webnn.errors import BadFeedError, NotSupportedError
from webnn.ir import Array
from webnn.pytorch.function import NEEDS_GRADIENTS, first_oddity, need_gradients
from webnn.pytorch.structure import Arguments, Results
from webnn.pytorch.tensors import as_array, as_tensor


@dataclass(frozen=True)
class ModuleCalling:
    """It holds neither the module nor its weights."""

    arguments: Arguments
    results: Results
    converters: Mapping[str, Callable[[Array], Any]]
    """For each output, what makes of its array that which the module gives."""

    def call(
        self, run: Callable[[dict[str, Array]], Mapping[str, Array]], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        tensors = self.arguments.tensors(args, kwargs)
        if need_gradients(tensors):
            raise NotSupportedError(f"the model cannot take this call, because {NEEDS_GRADIENTS}")
        outputs = run(self._arrays(tensors))
        return self.results.filled([convert(outputs[name]) for name, convert in self.converters.items()])

    def feeds(self, sample: Any) -> Any:
        """A sample may be feeds, or have the form of `example_inputs`."""
        if isinstance(sample, torch.Tensor):
            sample = (sample,)
        if isinstance(sample, list | tuple):
            return self._arrays(self.arguments.tensors(sample, {}))
        if not isinstance(sample, Mapping):
            return sample
        if sample.keys() == self.arguments.given.keys() != set(self.arguments.names):
            return self._arrays(self.arguments.tensors((), sample))
        return {name: plain_feed(item) for name, item in sample.items()}

    def _arrays(self, tensors: Sequence[torch.Tensor]) -> dict[str, Array]:
        if reason := first_oddity(tensors):
            raise BadFeedError(reason)
        return dict(zip(self.arguments.names, map(as_array, tensors)))


def converter_for(example: Any) -> Callable[[Array], Any]:
    if not isinstance(example, torch.Tensor):
        return _as_number
    return _as_complex_tensor if example.is_complex() else as_tensor


def _as_number(array: Array) -> Any:
    return array.item()


def _as_complex_tensor(array: Array) -> torch.Tensor:
    return as_tensor(array, is_complex=True)


def plain_feed(feed: Any) -> Any:
    """DLPack takes neither bfloat16 nor a tensor that requires gradients."""
    return as_array(feed) if isinstance(feed, torch.Tensor) and not first_oddity([feed]) else feed
