"""Sessions that ONNX Runtime itself runs. Options and values are translated on the way in, errors on the way out."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from functools import partial
from typing import Any

from webnn.onnxruntime import errors, installed
from webnn.onnxruntime.description import Description, ModelMetadata, NodeArg
from webnn.onnxruntime.options import RunOptions, SessionOptions
from webnn.onnxruntime.providers import Choices
from webnn.onnxruntime.values import ContainerValue, OrtValue


class Borrowed:
    """One of ONNX Runtime's objects, whose methods take this package's options and values, and raise its errors."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._original, name)
        return partial(call, found) if callable(found) else found


class HandedOver(Borrowed):
    model = None

    def __init__(
        self, source: str | bytes, options: SessionOptions, choices: Choices, keywords: Mapping[str, object]
    ) -> None:
        self._arguments = source, options, choices, keywords
        ort = installed.runtime()
        OrtValue.register(ort.OrtValue)
        session = call(ort.InferenceSession, source, options, list(choices.items()) or None, **keywords)
        # ONNX Runtime only points to the weights that options were given.
        self._calls = list(options._calls)
        super().__init__(session)
        metadata = session.get_modelmeta()
        self.description = Description(
            inputs=_node_args(session.get_inputs()),
            outputs=_node_args(session.get_outputs()),
            overridable=_node_args(session.get_overridable_initializers()),
            metadata=ModelMetadata(**{field.name: getattr(metadata, field.name) for field in fields(ModelMetadata)}),
        )

    @property
    def providers(self) -> Choices:
        options = self._original.get_provider_options()
        return {name: options.get(name, {}) for name in self._original.get_providers()}

    def run(
        self, output_names: Sequence[str] | None, feeds: Mapping[str, Any], options: RunOptions | None
    ) -> list[Any]:
        return list(call(self._original.run, output_names, feeds, options))

    def __reduce__(self) -> tuple[Any, ...]:
        return HandedOver, self._arguments


def call(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Calls a function of ONNX Runtime's."""
    try:
        return function(*map(_translated, arguments), **_translated(keywords))
    except Exception as error:
        errors.raise_namesake(error)
        raise


def _translated(item: Any) -> Any:
    kind = type(item)
    if isinstance(item, Mapping):
        return {key: _translated(value) for key, value in item.items()}
    # A list may be a large tensor, so only those that start with a value are gone through.
    if kind is list and item and isinstance(item[0], OrtValue):
        return list(map(_translated, item))
    if kind is OrtValue:
        return item._twin
    if kind is ContainerValue:
        return item._content
    if isinstance(item, Borrowed):
        return item._original
    if isinstance(item, SessionOptions):
        return _replayed(item, installed.runtime().SessionOptions())
    if isinstance(item, RunOptions):
        if item._twin is None:
            item._twin = _replayed(item, installed.runtime().RunOptions())
            item._twin.terminate = item.terminate  # Another thread may have set it meanwhile.
        return item._twin
    return item


def _replayed(ours: SessionOptions | RunOptions, theirs: Any) -> Any:
    for field in fields(ours):
        # An older ONNX Runtime may lack an option that the program has left alone.
        if field.init and (value := getattr(ours, field.name)) != field.default:
            setattr(theirs, field.name, type(getattr(theirs, field.name))(value))
    for method, arguments, keywords in ours._calls:
        call(getattr(theirs, method), *arguments, **keywords)
    return theirs


def _node_args(theirs: Sequence[Any]) -> list[NodeArg]:
    return [NodeArg(arg.name, arg.type, arg.shape) for arg in theirs]
