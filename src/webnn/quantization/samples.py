"""Checks the inputs on which a model is to be observed or measured."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from webnn.api.caches import USES_CACHE
from webnn.api.graph import check_conditions, without
from webnn.api.model import Model
from webnn.errors import BadFeedError, NotSupportedError, OperationError
from webnn.ir import Signature

_CACHE = re.compile("past|cache|mem|state", re.IGNORECASE)
"""The inputs that hold what earlier runs have left, and so start empty."""


class Sample(dict[str, Any]):
    """The feeds of one run, which know what to call themselves in a message."""

    def __init__(self, title: str, feeds: Mapping[str, Any]) -> None:
        super().__init__(feeds)
        self.title = title


@contextmanager
def naming(sample: Sample) -> Iterator[None]:
    """Says which sample it was that did not fit the model, or made it fail."""
    try:
        yield
    except TypeError as error:
        raise BadFeedError(f"{sample.title}: {error}") from None
    except (OperationError, NotSupportedError) as error:
        raise type(error)(f"{sample.title}: {error}") from error.__cause__


def needed_inputs(model: Model) -> list[str]:
    """Those that a sample cannot leave out."""
    caches = {*model._caches.inputs, USES_CACHE} if model._caches.inputs else ()
    return [name for name in model.signature.inputs if name not in caches]


def runnable_samples(model: Model, samples: Iterable[Mapping[str, Any]]) -> list[Sample]:
    """Copies of `samples` that `model.run` takes as they are. A decoder's caches are empty where they are left out."""
    if isinstance(samples, Mapping | str | bytes | np.ndarray) or not isinstance(samples, Iterable):
        advice = "; put it in a list" if isinstance(samples, Mapping) else ""
        wanted = "a list of dictionaries from input name to array"
        raise TypeError(f"samples must be {wanted}, not {type(samples).__name__}{advice}")
    checked, calling = [], model._calling
    for position, feeds in enumerate(samples):
        sample = Sample(feeds.title if isinstance(feeds, Sample) else f"sample {position}", {})
        with naming(sample):
            sample.update(_completed(model, calling.feeds(feeds) if calling else feeds))
        checked.append(sample)
    if not checked:
        raise BadFeedError("samples is empty; give at least one, or leave it out")
    return checked


def checked_samples(model: Model, samples: Iterable[Mapping[str, Any]]) -> list[Sample]:
    """For each of `samples`, all the inputs of `model.graph`."""
    graph, ports, checked = model.graph, model.input_ports.keys(), []
    plain = Signature(without(ports, model.signature.inputs), {})
    for sample in runnable_samples(model, samples):
        with naming(sample):
            if overridden := sample.keys() & model.defaults.keys():
                raise BadFeedError(f'it overrides "{min(overridden)}", which a quantised model holds as a constant')
            plain.bind(without(ports, sample))
            if model.graph_for(sample) is not graph:
                raise NotSupportedError("it needs another graph than the model's usual one, which is the one quantised")
            arrays, sizes = Signature.of(graph).bind(model.executable_for(sample)[1])
            check_conditions(graph.nodes, sizes)
        checked.append(Sample(sample.title, arrays))
    return checked


def _completed(model: Model, feeds: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(feeds, Mapping):
        raise BadFeedError(f"it must be a dictionary from input name to array, not {type(feeds).__name__}")
    declared = without(model.input_ports.keys(), model.signature.inputs)
    if not feeds and declared:
        raise BadFeedError(f"it is empty, but must hold {', '.join(needed_inputs(model))}")
    feeds = without(model._unused_inputs, feeds)
    if model._caches.inputs:
        model.signature.check_names({**dict.fromkeys(model.signature.inputs), **feeds})
        feeds = model._caches.complete(feeds, {})
    others = model.input_ports.keys() | (model.defaults.keys() if feeds.keys() - declared.keys() else ())
    arrays = Signature(declared, {}).arrays(without(others, feeds))
    for name, array in arrays.items():
        if not array.size and 0 not in declared[name].shape and not _CACHE.search(name):
            raise BadFeedError(f'input "{name}" is empty: it has the shape {list(array.shape)}')
        if declared[name].dtype.is_float and not (is_finite := np.isfinite(array)).all():
            place = np.argwhere(~is_finite)[0].tolist()
            raise BadFeedError(f'input "{name}" is not finite: it holds {array[tuple(place)]} at {place}')
    return {**feeds, **{name: array.copy() for name, array in arrays.items()}}  # A loader may fill its arrays again.
