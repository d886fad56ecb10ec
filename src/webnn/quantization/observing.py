"""Runs a graph on samples, and sums up what its layers are given."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from webnn import progress
from webnn.api.context import create_context
from webnn.backends import Executable
from webnn.ir import Array, Graph, Node, Value, dims
from webnn.quantization.compensation import DAMPING, Compensation
from webnn.quantization.layers import Layer
from webnn.quantization.samples import Sample, naming

_BYTES_A_PASS = 2**30
"""For the statistics that are gathered together. A larger model takes several passes over the samples."""
_MOST_TERMS = 2**14
_DOUBT = 0.1
"""The damping that is added if there are only as many rows as columns, so that the rounding does not overfit."""
_LEAST_ROWS_AT_ONCE = 512  # With fewer, passing over the sums takes longer than the products do.
_MOST_WINDOWS = 2048
"""Of one sample. Neighbouring windows are much alike."""


class Statistics:
    """Of the rows that a layer multiplies by its weights. Those of a convolution are its windows."""

    def __init__(self, layer: Layer) -> None:
        channels, terms = layer.channels * layer.groups, layer.terms
        self.count = 0
        self.low, self.high = np.full(channels, np.inf, np.float32), np.full(channels, -np.inf, np.float32)
        """The range of each channel."""
        self.gram = np.zeros((terms, terms), np.float32) if _gram_bytes(layer) else None
        """The mean product of each two columns of `Layer.weights`. Groups and very long rows have none."""
        self._compensations: dict[Hashable, Compensation] = {}
        self._waiting: list[Array] = []

    def compensation(self, key: Hashable, make: Callable[[Array], Compensation]) -> Compensation | None:
        """What `make` gives for `gram`. It is kept for the next layer that reads the same rows and has that `key`."""
        if self.gram is not None and key not in self._compensations:
            self._compensations[key] = make(self.gram)
        return self._compensations.get(key)

    @property
    def damping(self) -> float:
        """For rounding whole rows on one scale."""
        assert self.gram is not None
        return DAMPING + _DOUBT * len(self.gram) / self.count

    def add(self, node: Node, input: Array) -> None:
        is_convolution = "filter" in node.arguments
        if is_convolution and not node["channels_last"]:
            input = np.moveaxis(input, 1, -1)
        input = input.astype(np.float32, copy=False)
        if not input.size or not np.isfinite(input).all():
            return
        others = tuple(range(input.ndim - 1))
        self.low, self.high = np.minimum(self.low, input.min(others)), np.maximum(self.high, input.max(others))
        rows = _windows(node, input, seed=self.count) if is_convolution else input.reshape(-1, input.shape[-1])
        self.count += len(rows)
        if self.gram is not None:
            self._waiting.append(rows)
            if sum(map(len, self._waiting)) >= _LEAST_ROWS_AT_ONCE:
                self._add_waiting()

    def _add_waiting(self) -> None:
        if self.gram is not None and self._waiting:
            rows, self._waiting = np.concatenate(self._waiting), []
            with np.errstate(over="ignore", invalid="ignore"):
                self.gram += rows.T @ rows

    def averaged(self) -> Statistics | None:
        """Turns the sums into means. There are no statistics of no rows, or of rows too large to square."""
        self._add_waiting()
        if not self.count or (self.gram is not None and not np.isfinite(self.gram).all()):
            return None
        if self.gram is not None:
            self.gram /= self.count
        return self


def _gram_bytes(layer: Layer) -> int:
    return 4 * layer.terms**2 if layer.groups == 1 and layer.terms <= _MOST_TERMS else 0


def _windows(node: Node, image: Array, seed: int) -> Array:
    """A row for each of some windows of a channels-last `image`."""
    reach = [(taps - 1) * dilation + 1 for taps, dilation in zip(node["filter"].shape[2:], node["dilations"])]
    # Padding that depends on the input's size is taken to be half a window.
    padding = [
        (size // 2, size // 2) if dims.names_in(widths) else widths for widths, size in zip(node["padding"], reach)
    ]
    padded = np.pad(image, [(0, 0), *padding, (0, 0)])
    windows = sliding_window_view(padded, reach, axis=tuple(range(1, image.ndim - 1)))
    windows = np.moveaxis(windows, image.ndim - 1, -1)
    windows = windows[(slice(None), *(slice(None, None, step) for step in (*node["strides"], *node["dilations"])))]
    places = windows.shape[: image.ndim - 1]
    chosen = np.random.default_rng(seed).permutation(int(np.prod(places)))[:_MOST_WINDOWS]
    rows: Array = windows[np.unravel_index(np.sort(chosen), places)].reshape(len(chosen), -1)
    return rows


class Observer:
    """It runs on the CPU, wherever the model does. A sample has every input of the graph."""

    def __init__(self, graph: Graph, samples: Sequence[Sample], threads: int | None = None) -> None:
        self.graph, self.samples, self.threads = graph, samples, threads

    def compile(self, graph: Graph) -> Executable:
        return create_context("cpu", threads=self.threads)._compile(graph)

    def watch(self, values: Sequence[Value]) -> Iterator[dict[Value, Array]]:
        """For each sample, what `values` hold. They may not lie inside control flow."""
        if not self.samples or not values:
            return
        names = {value: f"value {number}" for number, value in enumerate(values)}
        executable = self.compile(Graph(self.graph.inputs, self.graph.nodes, {n: v for v, n in names.items()}))
        for number, sample in enumerate(self.samples, 1):
            progress.report(f"observing sample {number} of {len(self.samples)}")
            with naming(sample):
                results = executable.run(sample)
            yield {value: results[name] for value, name in names.items()}

    def statistics(self, layers: Sequence[Layer]) -> Iterator[tuple[Layer, Statistics | None]]:
        """Layers that read the same rows share theirs. Those in control flow have none. Nor have tables, the last."""
        outermost = set(self.graph.nodes)
        readers: defaultdict[Hashable, list[Layer]] = defaultdict(list)
        unobserved = []
        for layer in layers:
            if self.samples and layer.has_rows and not outermost.isdisjoint(layer.nodes):
                readers[_rows_read_by(layer)].append(layer)
            else:
                unobserved.append(layer)
        for batch in _batches(list(readers.values())):
            sums = {group[0]: Statistics(group[0]) for group in batch}
            watched = [(layer, node) for layer in sums for node in layer.nodes if node in outermost]
            for arrays in self.watch([layer.input_of(node) for layer, node in watched]):
                for layer, node in watched:
                    sums[layer].add(node, arrays[layer.input_of(node)])
            for group in batch:
                statistics = sums.pop(group[0]).averaged()
                yield from ((layer, statistics) for layer in group)
        yield from ((layer, None) for layer in sorted(unobserved, key=lambda layer: layer.kind == "table"))


def _rows_read_by(layer: Layer) -> Hashable:
    window = layer.constant.shape[1:] if layer.kind == "convolution" else ()
    return window, tuple((layer.input_of(node), *node.options.values()) for node in layer.nodes)


def _batches(groups: list[list[Layer]]) -> Iterator[list[list[Layer]]]:
    start, size = 0, 0
    for end, group in enumerate(groups, 1):
        size += _gram_bytes(group[0])
        if size >= _BYTES_A_PASS or end == len(groups):
            yield groups[start:end]
            start, size = end, 0
