"""Compiles an ONNX model with some of its inputs as constants, and again whenever those change."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from webnn.api.context import MLContext
from webnn.api.model import Model
from webnn.concurrency import COMPILING
from webnn.importers import Origin
from webnn.importers.held import FileChangedError
from webnn.importers.onnx.protos import ModelProto, TensorProto
from webnn.ir import Array
from webnn.pytorch.tensors import as_array
from webnn.pytorch.watching import Watch, array_digest

_FIRST_PATIENCE = 16


@dataclass
class _Frozen:
    """A model that was compiled for the contents of some tensors."""

    model: Model
    watch: Watch
    lifelines: list[weakref.ref[Any]]


class Freezer:
    """Several modules may share it, each with a model of its own, which goes when their weights go.

    Weights that keep changing, as in a training loop, stay inputs until they have been left alone for a while.
    """

    def __init__(self, onnx: bytes, names: Sequence[str], context: MLContext, dimensions: Mapping[str, int]) -> None:
        self._onnx, self._names, self._context, self._dimensions = onnx, names, context, dimensions
        self._models: dict[tuple[object, ...], _Frozen] = {}
        self._latest: tuple[tuple[object, ...], dict[str, str]] | None = None
        """The key and the digests of the last model."""
        self._restless: frozenset[str] = frozenset()
        self._resting: Watch | None = None
        self._calls, self._has_changed, self._patience = 0, False, _FIRST_PATIENCE

    def model_for(self, weights: Sequence[torch.Tensor]) -> tuple[Model, dict[str, Array]]:
        """The model, and the weights that it must be fed."""
        self._calls += 1
        if not (restless := self._restless):
            frozen, fed = weights, {}
        elif self._calls % self._patience == 0 and self._have_rested(weights):
            return self.frozen_model_for(weights), {}
        else:
            frozen = [tensor for name, tensor in zip(self._names, weights) if name not in restless]
            fed = {name: as_array(tensor) for name, tensor in zip(self._names, weights) if name in restless}
        known = self._models.get(_key(restless, frozen))
        if known and known.watch.finds_same(frozen):
            return known.model, fed
        with COMPILING:
            self._freeze(weights)
        return self.model_for(weights)

    def frozen_model_for(self, weights: Sequence[torch.Tensor]) -> Model:
        """One that is fed no weights."""
        with COMPILING:
            if self._restless:
                self._restless, self._resting, self._latest = frozenset(), None, None
                self._patience *= 2
                self._models.clear()
            self._has_changed = False
            return self.model_for(weights)[0]

    def _have_rested(self, weights: Sequence[torch.Tensor]) -> bool:
        before, self._resting = self._resting, Watch(weights)
        return before is not None and before.digests == self._resting.digests

    def _freeze(self, weights: Sequence[torch.Tensor]) -> None:
        tensors = {name: tensor for name, tensor in zip(self._names, weights) if name not in self._restless}
        digests = dict(zip(tensors, Watch(list(tensors.values())).digests))
        key = _key(self._restless, tensors.values())
        if self._latest and (self._latest[0] == key or self._latest[0] not in self._models):
            if self._has_changed and self._calls <= self._patience:
                self._restless |= {name for name, digest in digests.items() if digest != self._latest[1].get(name)}
                self._models.clear()
            self._has_changed = True
        self._models.pop(key, None)

        tensors = {name: tensor for name, tensor in tensors.items() if name not in self._restless}
        watch, key = Watch(list(tensors.values())), _key(self._restless, tensors.values())
        held = {name: _HeldTensor(tensor, name, digests[name]) for name, tensor in tensors.items()}
        model = Model(_WithWeights(self._onnx, held), self._context, self._dimensions)
        owners, freezer = [*tensors.values(), *(t.untyped_storage() for t in tensors.values())], weakref.ref(self)

        def forget(_: object) -> None:
            if alive := freezer():
                alive._models.pop(key, None)

        self._models[key] = _Frozen(model, watch, [weakref.ref(owner, forget) for owner in owners])
        self._latest, self._calls = (key, digests), 0


def _key(restless: frozenset[str], frozen: Iterable[torch.Tensor]) -> tuple[object, ...]:
    return restless, *map(torch.Tensor.const_data_ptr, frozen)


class _HeldTensor:
    """A weight as it was when it was frozen. It keeps neither a copy nor the tensor alive."""

    def __init__(self, tensor: torch.Tensor, name: str, digest: str) -> None:
        self._tensor, self._name, self.digest = weakref.ref(tensor), name, digest

    def content(self) -> Array:
        if (tensor := self._tensor()) is not None:
            copy = np.array(as_array(tensor), order="C").reshape(-1).view(np.uint8)
            if array_digest(copy) == self.digest:
                return copy
        raise FileChangedError(f'the weight "{self._name}" has changed or gone since it was compiled')


class _WithWeights(Origin):
    """An ONNX model in which some inputs have become initialisers, whose external data are tensors."""

    def __init__(self, onnx: bytes, weights: Mapping[str, _HeldTensor]) -> None:
        model = ModelProto.FromString(onnx)
        inputs = list(model.graph.input)
        del model.graph.input[:]
        for value in inputs:
            if value.name in weights:
                type = value.type.tensor_type
                tensor = model.graph.initializer.add(name=value.name, data_type=type.elem_type)
                tensor.dims.extend(size.dim_value for size in type.shape.dim)
                tensor.data_location = TensorProto.EXTERNAL
                tensor.external_data.add(key="location", value=value.name)
            else:
                model.graph.input.append(value)
        super().__init__(model.SerializeToString())
        self._weights = weights

    @property
    def lies_elsewhere(self) -> bool:
        return True

    def companion_digests(self, locations: Iterable[str] = ()) -> dict[str, str | None]:
        return {name: weight.digest for name, weight in self._weights.items()}

    def _companion(self, location: str) -> Array:
        return self._weights[location].content()

    def __reduce__(self) -> tuple[Any, ...]:
        return Origin, (self.read(),)
