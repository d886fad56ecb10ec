"""Attention for a block of queries at a time, with an online softmax.

Scores are computed transposed, with a query in each lane, so the softmax needs no work across lanes. Results have a
feature in each lane, as the output does. The rows of one head lie far apart, where they evict each other from the
caches, so a thread first copies the head's keys and values side by side.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial, reduce
from itertools import accumulate
from typing import Generic, TypeVar

from webnn.compiler.dsl import Index, Pointer, Reg
from webnn.compiler.isa import Target
from webnn.compiler.kernel import Kernel, KernelEmitter
from webnn.compiler.kernels.attention import definition, hidden, tiles
from webnn.compiler.kernels.attention.masks import KEY, QUERY, Mask
from webnn.compiler.kernels.attention.pairs import weights_in_pairs
from webnn.compiler.kernels.attention.problem import Problem, higher, prefetch_row, weight
from webnn.compiler.kernels.attention.tiles import MOST_ROWS, Walk
from webnn.compiler.kernels.formats import Format
from webnn.compiler.kernels.site import element
from webnn.compiler.loops.vectors import Transposer
from webnn.ir import Dim, dims
from webnn.ir.types import float32, float64, int32
from webnn.runtime.memory import CACHE_LINE

_BLOCKS_A_CHAIN = 32  # Longer sums gather their chains in float64.
_WIDE, _NARROW = 64, 32
_MOST_PREFETCHED = 256  # Keys of the next head. More would evict this one's.
_LINE = CACHE_LINE // 4
_UNKNOWN = -1.0

_Part = TypeVar("_Part")


@dataclass(frozen=True)
class _Scratch(Generic[_Part]):
    """The parts of a thread's scratch, as sizes in words or as pointers."""

    definition: _Part
    largest_key: _Part
    keys: _Part  # [key, feature]
    values: _Part  # [panel, key, feature]
    queries: _Part  # [feature, query]
    scores: _Part  # [key, query]
    biases: _Part  # [key]
    results: _Part  # [query, feature]
    peaks: _Part  # [query], like the next four
    block_peaks: _Part
    totals: _Part
    fading: _Part
    gathered_peaks: _Part
    gathered: _Part  # [query, feature], and then the total weights, in float64


@dataclass(frozen=True)
class ManyQueries(Kernel):
    """An item is a block of one head's queries."""

    problem: Problem
    unpaired: Problem
    """With float32 operands, whatever the format."""
    target: Target
    format: Format

    @property
    def width(self) -> int:
        """The queries in a block. Where they see different keys, a narrow one computes fewer scores in vain."""
        problem = self.problem
        return _NARROW if problem.causal or problem.window is not None or problem.masks_by_query else _WIDE

    @property
    def pitch(self) -> int:
        """Of rows of queries: an odd number of cache lines, so that a column spreads over the cache's sets."""
        return self.width + _LINE

    @property
    def panel(self) -> int:
        """The features of the values that a tile takes."""
        return tiles.panel_vectors(self.target, self.problem.value_features) * self.problem.lanes

    @property
    def padded_features(self) -> int:
        return dims.ceildiv(self.problem.value_features, self.panel) * self.panel

    @property
    def blocks(self) -> Dim:
        return dims.ceildiv(self.problem.queries, self.width)

    @property
    def keys_a_block(self) -> int:
        """Their scores take at most three quarters of the L1 cache."""
        return min(self.target.l1_bytes, 48 << 10) * 3 // 4 // (4 * _WIDE)

    @property
    def items(self) -> Dim:
        return self.problem.query.shape[0] * self.problem.heads * self.blocks

    @property
    def cost(self) -> Dim:
        return self.problem.cost

    @property
    def arithmetic(self) -> tuple[str, Dim]:
        problem, depth = self.problem, self.format.depth
        terms = problem.features * depth + problem.value_features
        return "float32" if depth == 1 else "bfloat16", problem.products * terms

    @property
    def offsets(self) -> list[Dim]:
        """Of the parts of the scratch, and of its end."""
        problem, queries, keys = self.problem, self.width + MOST_ROWS, self.keys_a_block + 2 * MOST_ROWS
        sizes = _Scratch[Dim](
            definition=definition.scratch_bytes(self.unpaired) // 4,
            largest_key=1,
            keys=(problem.keys + MOST_ROWS) * problem.features,
            values=problem.value.shape[2] * self.padded_features,
            queries=(problem.features + problem.lanes) * self.pitch,
            scores=keys * self.pitch,
            biases=keys + problem.lanes,
            results=queries * self.padded_features,
            peaks=queries,
            block_peaks=queries,
            totals=queries,
            fading=queries,
            gathered_peaks=queries,
            gathered=2 * self.width * (self.padded_features + 1),
        )
        return [0, *accumulate(dims.ceildiv(size, _LINE) * _LINE for size in vars(sizes).values())]

    @property
    def scratch_bytes(self) -> Dim:
        return 4 * self.offsets[-1]

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        for item in k.loop(begin, end):
            Block(self, k, item).emit()


class Block:
    """The code for one item.

    The operands are often in another core's cache, so each product fetches a little of what later items need.
    """

    def __init__(self, kernel: ManyQueries, k: KernelEmitter, item: Reg):
        self.kernel, self.k = kernel, k
        self.scratch = _Scratch(*(k.scratch.of(float32) + k.size(offset) for offset in kernel.offsets[:-1]))
        self.problem, self.format, self.lanes = kernel.problem, kernel.format, kernel.problem.lanes
        self.item, self.blocks = item, k.size(kernel.blocks)
        self.batch, self.head, self.first = self.place_of(item)
        self.key_head = self.head // self.problem.group
        self.count = k.min(k.size(self.problem.queries) - self.first, kernel.width)
        self.pitch, self.features = kernel.pitch, kernel.padded_features
        self.key_words, self.keys_a_value_row = self.problem.features, self.format.depth

    def place_of(self, item: Reg) -> tuple[Reg, Reg, Reg]:
        """A batch entry, a head and a first query."""
        heads, blocks = self.problem.heads, self.blocks
        return item // blocks // heads, item // blocks % heads, item % blocks * self.kernel.width

    def emit(self) -> None:
        k, problem = self.k, self.problem
        with k.unless_prepared(self.batch * problem.heads + self.key_head):
            self.copy_keys(*self.keys_in_use)
            self.copy_values(*self.keys_in_use)
            self.scratch.largest_key[0] = _UNKNOWN
        self.transpose_queries()
        begin, end = problem.visible(k, self.batch, self.first, self.first + self.count - 1)
        if problem.mask is None:
            self.attend(begin, end)
        else:
            low, high, highest_entry = hidden.trim(begin, end, partial(self.all_entries, problem.mask))
            for attempt in k.loop(2):
                self.attend(k.select(attempt.eq(0), low, begin), k.select(attempt.eq(0), high, end))
                k.leave_if(attempt.ne(0) | (high - low >= end - begin))
                k.leave_if(self.have_no_weight(highest_entry))
        self.write_results()

    @property
    def keys_in_use(self) -> tuple[Reg, Reg]:
        """By any of the head's queries."""
        return self.problem.visible(self.k, self.batch, 0, self.k.size(self.problem.queries) - 1)

    def panel_of_values(self, feature: Index, step: Reg) -> Pointer:
        return self.scratch.values + feature * self.k.size(self.problem.value.shape[2]) + step * self.kernel.panel

    def copy_keys(self, begin: Reg, end: Reg) -> None:
        k, problem, lanes = self.k, self.problem, self.lanes
        for key in k.loop(begin, end):
            row = element(k, problem.key, self.batch, self.key_head, key)
            for at in range(0, problem.features, lanes):  # The next row overwrites any excess.
                (self.scratch.keys + key * problem.features).store(self.load(row, at, problem.features), at)

    def copy_values(self, begin: Reg, end: Reg) -> None:
        k, problem, lanes, panel, depth = self.k, self.problem, self.lanes, self.kernel.panel, self.format.depth
        for step in k.loop(begin // depth, (k.max(end, 0) + depth - 1) // depth):
            row = element(k, problem.value, self.batch, self.key_head, step)
            for at in range(0, self.features, lanes):
                vector = self.load(row, at, problem.value_features)
                self.panel_of_values(at - at % panel, step).store(vector, at % panel)

    def load(self, row: Pointer, at: int, length: int) -> Reg:
        return row.load(at, self.lanes, self.within(at, length)).to(float32)

    def within(self, at: int, length: int) -> Reg | None:
        return None if at + self.lanes <= length else self.k.lanes_below(length - at, self.lanes)

    def transpose_queries(self) -> None:
        k, problem, queries = self.k, self.problem, self.scratch.queries
        source = element(k, problem.query, self.batch, self.head, self.first), k.size(problem.query.strides[2])
        k.call(Transposer(float32, self.pitch), *source, self.count, problem.features, queries)
        if problem.query_scale != 1:
            for at in k.loop(0, self.count, self.lanes):
                for place in k.loop(at, problem.features * self.pitch, self.pitch):
                    queries.store(problem.scaled_query(queries.load(place, self.lanes)), place)

    def entries(self, mask: Mask, key: Reg, at: Index) -> Reg:
        """For the queries in the vector `at`."""
        valid = self.k.lanes_below(self.count - at, self.lanes)
        return mask.read(self.k, (self.batch, self.head, self.first + at, key), QUERY, valid)

    def all_entries(self, mask: Mask, key: Reg) -> list[Reg]:
        if not self.problem.masks_by_query:
            return [self.entries(mask, key, 0)]
        return [
            self.k.select(self.k.lanes_below(self.count - at, self.lanes), self.entries(mask, key, at), -math.inf)
            for at in range(0, self.kernel.width, self.lanes)
        ]

    def have_no_weight(self, highest_entry: Reg) -> Reg:
        """Whether keys whose entries in the mask are so low would have changed nothing."""
        k, problem, largest_key = self.k, self.kernel.unpaired, self.scratch.largest_key
        with k.when(largest_key[0].eq(_UNKNOWN)):
            largest_key[0] = hidden.largest_key(k, problem, self.batch, self.key_head, *self.keys_in_use)
        place = self.batch, self.head, self.first
        score = hidden.highest_score(k, problem, place, self.count, largest_key[0]) + highest_entry
        failures = k.variable(0)
        for at in k.loop(0, self.count, self.lanes):
            fails = ~hidden.has_no_weight(score, self.scratch.peaks.load(at, self.lanes))
            failures.value |= k.index(k.any(fails & k.lanes_below(self.count - at, self.lanes)))
        return failures.value.eq(0)

    def attend(self, begin: Reg, end: Reg) -> None:
        """Leaves each query's peak score, total weight and weighted values."""
        k, scratch, depth = self.k, self.scratch, self.format.depth
        peak, total = self.problem.start(k, self.head)
        for at in k.loop(0, self.count, self.lanes):
            scratch.peaks.store(peak.spread(self.lanes), at)
            scratch.totals.store(total.spread(self.lanes), at)
        for row in k.loop(0, self.count * self.features, self.features):
            for feature in range(0, self.features, self.lanes):
                (scratch.results + row).store(k.constant(0, float32, self.lanes), feature)

        begin = begin // depth * depth
        height, most = tiles.tile_rows(k.target, tiles.usual_vectors(k.target)), self.kernel.keys_a_block
        tile_count = (k.max(end - begin, 1) + height - 1) // height
        blocks = (tile_count - 1) // (most // height) + 1
        stride = (tile_count + blocks - 1) // blocks * height
        chain = stride * _BLOCKS_A_CHAIN
        for start in k.loop(begin, end, chain):
            for top in k.loop(start, k.min(start + chain, end), stride):
                keys = k.min(end - top, stride)
                self.compute_scores(top, keys)
                self.weigh(top, keys)
                self.add_values(top, keys, is_last=top + keys >= end)
            if not dims.at_most(self.problem.keys, most * _BLOCKS_A_CHAIN):
                with k.when(end - begin > chain):
                    self.gather_chain(start.eq(begin), start + chain >= end)

    def is_plain(self, top: Reg, keys: Reg) -> Reg:
        """Whether each of these keys' scores is its scaled product plus a bias that all the queries share."""
        k, problem = self.k, self.problem
        if not problem.has_plain_scores:
            return k.index(0).ne(0)
        begin, end = problem.visible(k, self.batch, self.first + self.count - 1, self.first)  # What all of them see
        return (begin <= top) & (top + keys <= end)

    def compute_scores(self, top: Reg, keys: Reg) -> None:
        """Leaves them, and each query's highest."""
        k, problem, lanes = self.k, self.problem, self.lanes
        is_plain = self.is_plain(top, keys)
        for at in k.loop(0, keys + MOST_ROWS, lanes):
            valid, biases = k.lanes_below(keys - at, lanes), k.constant(0, float32, lanes)
            if problem.mask and not problem.masks_by_query:
                entries = problem.mask.read(k, (self.batch, self.head, 0, top + at), KEY, valid)
                biases = k.select(is_plain, entries, 0)
            self.scratch.biases.store(k.select(valid, biases, -math.inf), at)

        scale = k.select(is_plain, k.constant(problem.scale, float32), 1)
        done, vectors = k.index(0), min(tiles.usual_vectors(k.target), self.kernel.width // lanes)
        needed = (self.count + lanes - 1) // lanes * lanes
        while vectors:
            reached = needed // (vectors * lanes) * (vectors * lanes)
            for at in k.loop(done, reached, vectors * lanes):
                self.multiply_keys(top, keys, at, vectors, scale)
            if dims.ceildiv(problem.queries, lanes) % vectors == 0:
                break
            done, vectors = reached, vectors // 2
        if problem.causal or problem.window is not None or not problem.has_plain_scores:
            with k.when(~is_plain):
                self.finish_scores(top, keys)

    def multiply_keys(self, top: Reg, keys: Reg, at: Reg, vectors: int, scale: Reg) -> None:
        k, scratch, lanes, features = self.k, self.scratch, self.lanes, self.key_words
        height = tiles.tile_rows(k.target, vectors)
        peaks = scratch.block_peaks + at
        for vector in range(vectors):
            peaks.store(k.constant(-math.inf, float32, lanes), vector * lanes)
        for row in k.loop(0, keys, height):
            with k.when(at.eq(0)):
                self.prefetch_next_head(top + row, height)
            first = scratch.keys + (top + row) * features
            words = [Walk(first + number * features, 1) for number in range(height)]
            queries, upcoming = Walk(scratch.queries + at, self.pitch), Walk(first + 2 * height * features, height)
            products = tiles.multiply(self.format, features, words, queries, vectors, upcoming)
            highest = [peaks.load(vector * lanes, lanes) for vector in range(vectors)]
            for number, sums in enumerate(products):
                bias = (scratch.biases + row)[number]
                for vector, product in enumerate(self.products(sums, top + row + number, at)):
                    score = k.multiply_add(product, scale, bias)
                    (scratch.scores + (row * self.pitch + at)).store(score, number * self.pitch + vector * lanes)
                    highest[vector] = higher(score, highest[vector])
            for vector, peak in enumerate(highest):
                peaks.store(peak, vector * lanes)

    def products(self, sums: list[Reg], key: Reg, at: Reg) -> list[Reg]:
        """What a key's row of a tile stands for, whose first query is `at`."""
        return sums

    def prefetch_next_head(self, first: Reg, rows: int) -> None:
        """Each of this head's items fetches its share."""
        k, problem, (batch, head, _) = self.k, self.problem, self.place_of(self.item + self.blocks)
        share = (k.min(k.size(problem.keys), _MOST_PREFETCHED) + self.blocks - 1) // self.blocks
        for row in k.loop(first, k.min(first + rows, share)):
            key = self.item % self.blocks * share + row
            for view, step in (problem.key, key), (problem.value, key // self.keys_a_value_row):
                prefetch_row(view, element(k, view, batch, head // problem.group, step))

    def finish_scores(self, top: Reg, keys: Reg) -> None:
        """Turns bare products into scores."""
        k, problem, lanes = self.k, self.problem, self.lanes
        for at in k.loop(0, self.count, lanes):
            peak = k.variable(k.constant(-math.inf, float32, lanes))
            position, queries = problem.position(k, self.batch, self.first + at), k.vector(range(lanes), int32)

            def lane_at(key: Reg, position: Reg = position) -> Reg:
                return k.min(k.max(key - position, -1), lanes).to(int32)

            for row in k.loop(keys):
                place = self.scratch.scores + (row * self.pitch + at)
                score = problem.score(k, place.load(0, lanes), partial(self.entries, key=top + row, at=at))
                if problem.causal:
                    score = k.select(queries >= lane_at(top + row), score, -math.inf)
                if problem.window is not None:
                    score = k.select(queries <= lane_at(top + row + min(problem.window, 2**40)), score, -math.inf)
                place.store(score)
                peak.value = higher(score, peak.value)
            self.scratch.block_peaks.store(peak.value, at)

    def weigh(self, top: Reg, keys: Reg) -> None:
        """Turns the scores into weights, in the format's steps, and leaves the factors by which earlier ones fade."""
        k, scratch, lanes = self.k, self.scratch, self.lanes
        for at in k.loop(0, self.count, lanes):
            earlier, scores = scratch.peaks.load(at, lanes), scratch.scores + at
            peak = higher(scratch.block_peaks.load(at, lanes), earlier)
            scratch.peaks.store(peak, at)
            scratch.fading.store(fading := weight(earlier, peak), at)
            scores.store(k.constant(-math.inf, float32, lanes), keys * self.pitch)
            total = self.store_weights(top, keys, at, peak)
            scratch.totals.store(k.multiply_add(scratch.totals.load(at, lanes), fading, total), at)

    def store_weights(self, top: Reg, keys: Reg, at: Reg, peak: Reg) -> Reg:
        """For the queries in the vector `at`. Gives their sum."""
        k, scores, depth = self.k, self.scratch.scores + at, self.format.depth
        total = k.variable(k.constant(0, float32, self.lanes))
        for row in k.loop(0, keys, 2):
            shares = self.two_weights(scores, row, peak)
            for number, word in enumerate(shares if depth == 1 else [weights_in_pairs(*shares)]):
                (scores + row * (self.pitch // depth)).store(word, number * self.pitch)
            total.value += reduce(Reg.__add__, shares)
        return total.value

    def two_weights(self, scores: Pointer, row: Reg, peak: Reg) -> list[Reg]:
        return [weight((scores + row * self.pitch).load(at, self.lanes), peak) for at in (0, self.pitch)]

    def add_values(self, top: Reg, keys: Reg, is_last: Reg) -> None:
        """Each block's sums start from zero, so that their rounding errors stay small."""
        k, scratch, lanes, depth, panel = self.k, self.scratch, self.lanes, self.format.depth, self.kernel.panel
        vectors, steps = panel // lanes, (keys + depth - 1) // depth
        tall = tiles.tile_rows(k.target, vectors)
        short = min(dims.ceildiv(k.target.tuning.sums_in_flight, vectors), tall)
        split = self.count // tall * tall
        if tall % short:  # One tall tile fewer may leave a whole number of short ones.
            split -= k.select((split > 0) & ((self.count - split + tall) % short).eq(0), tall, 0)
        spans = (
            [(k.index(0), split, tall), (split, self.count, short)]
            if short < tall
            else [(k.index(0), self.count, tall)]
        )
        for feature in k.loop(0, self.features, panel):
            values = Walk(self.panel_of_values(feature, top // depth), panel)
            for begin, end, height in spans:
                for row in k.loop(begin, end, height):
                    with k.when(is_last & feature.eq(0)):
                        self.prefetch_queries(row, height)
                    words = [Walk(scratch.scores + row + number, self.pitch) for number in range(height)]
                    share = values.at(steps) + row * steps * panel // self.kernel.width
                    upcoming = Walk(share, height * panel // self.kernel.width)
                    for number, sums in enumerate(tiles.multiply(self.format, steps, words, values, vectors, upcoming)):
                        fading, results = (scratch.fading + row)[number], scratch.results + row * self.features
                        for vector, added in enumerate(self.weighted_values(sums, row + number)):
                            place = results + feature + (number * self.features + vector * lanes)
                            place.store(k.multiply_add(place.load(0, lanes), fading, added))

    def weighted_values(self, sums: list[Reg], query: Reg) -> list[Reg]:
        """What a query's row of a tile stands for."""
        return sums

    def prefetch_queries(self, first: Reg, rows: int) -> None:
        """Some of the next item's queries, and of the places of this one's results."""
        k, query, output = self.k, self.problem.query, self.problem.output
        batch, head, following = self.place_of(self.item + 1)
        for row in k.loop(first, k.min(first + rows, self.count)):
            prefetch_row(query, element(k, query, batch, head, following + row))
            prefetch_row(output, element(k, output, self.batch, self.head, self.first + row), to_write=True)

    def gather_chain(self, is_first: Reg, is_last: Reg) -> None:
        """Moves the results and the total weights into float64 sums. After the last chain, those come back."""
        k, scratch = self.k, self.scratch

        def gather(chain: Pointer, gathered: Pointer, lanes: int, fading: Reg) -> None:
            sums = chain.load(0, lanes).to(float64) + k.select(is_first, 0, gathered.load(0, lanes) * fading)
            gathered.store(sums)
            chain.store(k.select(is_last, sums.to(float32), 0))

        for query in k.loop(self.count):
            fading = weight(scratch.gathered_peaks[query], scratch.peaks[query]).to(float64)
            scratch.gathered_peaks[query] = scratch.peaks[query]
            gathered = scratch.gathered.of(float64) + query * (self.features + 1)
            for at in k.loop(0, self.features, self.lanes):
                gather(scratch.results + query * self.features + at, gathered + at, self.lanes, fading)
            gather(scratch.totals + query, gathered + self.features, 1, fading)

    def write_results(self) -> None:
        k, problem, scratch, lanes = self.k, self.problem, self.scratch, self.lanes
        for at in k.loop(0, self.count, lanes):
            scratch.totals.store(problem.normalizer(scratch.totals.load(at, lanes)), at)
        for query in k.loop(self.count):
            output = element(k, problem.output, self.batch, self.head, self.first + query)
            factor, marks = scratch.totals[query], k.constant(0, float32, lanes)
            for feature in range(0, problem.value_features, lanes):
                result = (scratch.results + query * self.features).load(feature, lanes) * factor
                output.store(result, feature, self.within(feature, problem.value_features))
                marks = definition.with_marks_of(marks, result)
            with k.when(k.any(marks.ne(0))):
                definition.recompute(k, self.kernel.unpaired, self.batch, self.head, self.first + query)
