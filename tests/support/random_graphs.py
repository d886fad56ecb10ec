"""Random graphs, and the inputs to run them on. A seed decides everything."""

import random
from dataclasses import dataclass, field

import numpy as np

from support.random_motifs import MOTIFS
from support.random_nodes import add_node
from webnn import ops
from webnn.backends import Options
from webnn.compiler.isa import available_instruction_sets
from webnn.ir import OPERATORS, Builder, Constant, DataType, Graph, Input, Replay, TensorType, Value, dims

FAVOURITES = [
    *[ops.add, ops.mul] * 3, ops.sub, ops.div, ops.max, ops.relu, ops.clamp, ops.sigmoid, ops.gelu, ops.cast,
    *[ops.matmul] * 3, ops.conv2d, ops.convolution, ops.reshape, ops.transpose, ops.slice, ops.concat, ops.expand,
    ops.reduce_sum, ops.reduce_max, ops.softmax, ops.layer_normalization,
]  # fmt: skip
_DTYPE_ODDS = {DataType.float32: 30, DataType.float16: 3, DataType.int32: 2, DataType.int64: 2}
FEATURED = [*(OPERATORS[name] for name in sorted(OPERATORS) if hasattr(ops, name)), *MOTIFS * 3]
_MAX_ELEMENTS, _MAX_MOTIF_ELEMENTS = 30_000, 120_000
_ATTEMPTS = 30
_FLAVOURS = {"normal": 8, "outliers": 3, "masks": 2, "whole": 2, "offset": 2, "tails": 1}
_ODD_NAMES = ["row", "row#", "step", "step#", "column", "batch", "x", "1", "2", "?1", "?7", "n + 1", "#sizes", 'é\n"']


@dataclass(frozen=True)
class Case:
    graph: Graph
    runs: list
    """The feeds of each run."""
    options: Options = field(default_factory=Options)


class Draft(random.Random):
    """A graph in the making, and the choices that recipes draw from."""

    def __init__(self, seed):
        super().__init__(seed)
        self.builder, self.values, self.numbers = Builder(share=False), [], np.random.default_rng(seed)
        self.named_odds, self.special_odds = self.pick(0, 0.3), self.pick(0, 0, 0, 0.0005, 0.02)
        (self.flavour,) = self.choices(list(_FLAVOURS), list(_FLAVOURS.values()))
        self.kept, self.most_elements = [], _MAX_ELEMENTS
        self.sizes = [
            {"n": self.pick(2, 5, 17), "m": self.pick(3, 16, 33), "wide": self.pick(8, 13), "past": self.pick(9, 300)},
            {"n": 1, "m": self.pick(1, 7), "wide": 5, "past": 0},
            {"n": 0, "m": 2, "wide": 6, "past": 3},
        ]
        for sizes, length in zip(self.sizes, (self.pick(9_001, 40_000), 70, 3)):
            sizes["long"] = length

    def pick(self, *choices):
        return self.choice(choices)

    def chance(self, odds):
        return self.random() < odds

    def dtype(self, allowed):
        allowed = sorted(allowed)
        return self.choices(allowed, [_DTYPE_ODDS.get(dtype, 0.5) for dtype in allowed])[0]

    def width(self):
        return self.pick(1, 3, 8, 15, 16, 17, 32, 33, 64, 70)

    def size(self):
        return dims.named(self.pick("n", "m")) if self.chance(self.named_odds) else self.pick(1, 2, 3, 4, 5, 7, 9)

    def shape(self, rank):
        shape = [self.size() for _ in range(rank)]
        if rank and self.chance(0.6):
            shape[self.pick(-1, -1, self.randrange(rank))] = self.width()
        return shape

    def axis(self, value):
        return self.pick(value.rank - 1, self.randrange(value.rank)) if value.rank else 0

    def narrowed(self, shape):
        """A shape that broadcasts to `shape`."""
        return self.pick(shape, shape[-1:], (), [self.pick(size, 1) for size in shape])

    def _reals(self, dtype, shape, is_fed):
        numbers, random = self.numbers.standard_normal(shape), self.numbers.random
        match self.flavour:
            case "masks" if is_fed:  # Holes that go through whole rows, columns or channels.
                return np.broadcast_to(
                    random([self.pick(size, size, 1) for size in shape]) < self.pick(0.1, 0.6), shape
                )
            case "masks":
                return self.pick(np.ones(shape), np.rint(numbers), numbers)
            case "whole":
                return np.rint(numbers * 2)
            case "outliers" if is_fed:
                huge = 1e3 if dtype is DataType.float16 else 1e6
                return np.where(random(shape) < 2 / max(numbers.size, 20), huge * numbers, numbers)
            case "offset":
                return random(shape) + 0.5 if is_fed else numbers
            case "tails" if is_fed:
                return numbers * 6
        return numbers

    def array(self, dtype, shape, is_fed=False):
        (low, high), special_odds = dtype.limits, self.special_odds if is_fed else 0
        if dtype.is_float:
            numbers, specials = self._reals(dtype, shape, is_fed), [np.nan, np.inf, -np.inf, 0]
        else:
            reach = 9 if dtype.bits > 8 else 255
            numbers, specials = self.numbers.integers(max(low, -reach), min(high, reach) + 1, shape), [low, high]
        special = self.numbers.choice(np.array(specials, dtype.numpy), shape)
        return np.where(self.numbers.random(shape) < special_odds, special, np.asarray(numbers).astype(dtype.numpy))

    def is_small(self, shape):
        """Only sizes that an input decides are known, so a value with any other is not used again."""
        bound = [dims.substitute(dims.product(shape), sizes) for sizes in self.sizes]
        return all(isinstance(size, int) and size <= self.most_elements for size in bound)

    def input(self, dtype, shape):
        if not self.is_small(shape):
            raise TypeError("the input would be too large")
        return self.builder.input(f"x{len(self.builder.inputs)}", TensorType(dtype, shape))

    def weights(self, dtype, shape):
        if dims.names_in(shape) or not self.is_small(shape) or self.chance(0.15):
            return self.input(dtype, shape)
        distinct = [self.pick(size, 1) for size in shape] if self.chance(0.1) else shape  # As a folded `expand` is.
        return Constant(np.broadcast_to(self.array(dtype, distinct), shape))

    def maybe(self, dtype, shape):
        return self.weights(dtype, shape) if self.chance(0.6) else None

    def tensor(self, dtype, shape):
        """Often a value that the graph already has, so that intermediates are shared."""
        known = [value for value in self.values if value.type == TensorType(dtype, shape)]
        return self.choice(known) if known and self.chance(0.7) else self.pick(self.input, self.weights)(dtype, shape)

    def operand(self, allowed):
        """Mostly the newest value that fits, so that chains form."""
        known = [value for value in self.values if value.dtype in allowed.types and value.rank in allowed.ranks]
        if known and self.chance(0.95):
            return self.pick(known[-1], known[-1], self.choice(known))
        rank = self.choice([rank for rank in (0, 1, 2, 2, 3, 3, 4, 4, 5) if rank in allowed.ranks])
        return self.input(self.dtype(allowed.types), self.shape(rank))

    def _suits(self, node):
        if node.operator is ops.require:
            return all(dims.substitute(node["zero"], sizes) == 0 for sizes in self.sizes[:2])
        return node.defines or all(self.is_small(value.shape) for value in node.outputs)

    def grow(self, part):
        """Adds an operator or a motif, and gives its results."""
        self.most_elements = _MAX_MOTIF_ELEMENTS if part in MOTIFS else self.most_elements
        for _ in range(_ATTEMPTS):
            count, values, kept = len(self.builder.nodes), len(self.values), len(self.kept)
            try:
                results = part(self) if part in MOTIFS else add_node(self, part)
                results = [results] if isinstance(results, Value) else results
                if all(map(self._suits, self.builder.nodes[count:])):
                    self.values += [value for value in results if self.is_small(value.shape)]
                    return results
            except TypeError:
                pass
            del self.builder.nodes[count:], self.values[values:], self.kept[kept:]
        return ()


def trimmed(graph):
    """`graph` without unread inputs, and with an empty input that binds each name."""
    read = [value for value in graph.inputs if value in graph.uses]
    bound = {dims.name_of(size) for value in read for size in value.shape}
    defined = {size.name for node in graph.walk() for size in node.defines}
    names = Graph(read, graph.nodes, graph.outputs).dimension_names - bound - defined
    binders = [Input(name, TensorType(DataType.uint8, [0, dims.named(name)])) for name in sorted(names)]
    return Graph([*binders, *read], graph.nodes, graph.outputs)


def random_case(seed):
    """Successive seeds feature each operator and motif in turn, among others that fuse with it."""
    draft, featured = Draft(seed), FEATURED[seed % len(FEATURED)]
    count = draft.randint(0, 2) if featured in MOTIFS else draft.randint(1, 6)
    parts = [draft.choice(FAVOURITES if draft.chance(0.8) else FEATURED) for _ in range(count)]
    parts.insert(draft.randrange(max(count, 1)), featured)
    with draft.builder:
        made = [value for part in parts for value in draft.grow(part)]
        while not made:
            made = list(draft.grow(draft.choice(FAVOURITES)))
    read = {value for node in draft.builder.finish(made).nodes for value in node.inputs}
    outputs = [value for value in made if value not in read or draft.chance(0.1)]
    graph = trimmed(draft.builder.finish(outputs + draft.kept))

    def feed(value, sizes):
        return draft.array(value.dtype, [dims.evaluate(size, sizes) for size in value.shape], is_fed=True)

    runs = draft.sizes if graph.dimension_names & draft.sizes[0].keys() else draft.sizes[:1]
    options = Options(
        threads=draft.randint(1, 3),
        precision=draft.pick("model", "model", "model", "bfloat16", "int16"),
        cache_in_place=draft.chance(0.6),
        instruction_set=draft.choice(available_instruction_sets()),
    )
    feeds = [{value.name: feed(value, sizes) for value in graph.inputs} for sizes in runs]
    if draft.chance(0.3):
        names = map(dims.named, draft.sample(_ODD_NAMES, 3))
        graph = Replay(dict(zip(("n", "m", "wide"), names))).graph(graph, Builder(share=False))
    return Case(graph, feeds, options)
