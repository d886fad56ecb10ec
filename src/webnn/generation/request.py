"""The options of one call, checked, and completed with the model's own defaults."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, TypedDict

from webnn.generation.description import Defaults
from webnn.generation.sampling import Sampling, check_count

_FILTERS = ("top_k", "top_p", "min_p")


class Options(TypedDict, total=False):
    """What `generate` takes. Whatever is left out or None is as the model's own files ask."""

    max_tokens: int | None
    min_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    seed: int | None
    stop: str | Sequence[str] | None
    variables: Mapping[str, Any] | None


@dataclass(frozen=True)
class Request:
    sampling: Sampling
    seed: int | None
    min_tokens: int
    max_tokens: int | None
    max_length: int | None
    stop: Sequence[str]
    variables: Mapping[str, Any]

    def max_tokens_after(self, prompt_length: int) -> int | None:
        if self.max_tokens is None and self.max_length and self.max_length > prompt_length:
            return max(self.max_length - prompt_length, self.min_tokens)
        return self.max_tokens


def request_of(options: Mapping[str, Any], defaults: Defaults) -> Request:
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"there is no option {min(unknown)}; the options are {', '.join(Options.__annotations__)}")
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() & {"max_tokens", "min_tokens", "seed"}:
        check_count(name, given[name])
    if given.get("min_tokens", 0) > given.get("max_tokens", given.get("min_tokens", 0)):
        raise TypeError(f"min_tokens is {given['min_tokens']}, which is more than max_tokens, {given['max_tokens']}")
    stop = given.get("stop", defaults.stop)
    stop = [stop] if isinstance(stop, str) else stop
    if not isinstance(stop, list | tuple) or not all(isinstance(each, str) and each for each in stop):
        raise TypeError(f"stop must be a string or a list of strings, none of them empty, not {stop!r:.80}")
    if not isinstance(variables := given.get("variables", {}), Mapping):
        raise TypeError(f"variables must be a dictionary, not {variables!r:.80}")
    sampling = defaults.sampling
    if defaults.is_greedy and given.keys().isdisjoint(_FILTERS):  # A filter would mean nothing without a draw.
        sampling = replace(sampling, temperature=0.0)
    min_tokens = given.get("min_tokens", defaults.min_tokens)
    usual_most = None if defaults.max_tokens is None else max(defaults.max_tokens, min_tokens)
    return Request(
        sampling=replace(sampling, **{each.name: given[each.name] for each in fields(Sampling) if each.name in given}),
        seed=given.get("seed"),
        min_tokens=min_tokens,
        max_tokens=given.get("max_tokens", usual_most),
        max_length=defaults.max_length,
        stop=tuple(stop),
        variables=variables,
    )
