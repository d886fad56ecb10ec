"""The one graph of the Llama family. Its caches are named as exporters name them, so that a `State` holds them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from webnn import ops
from webnn.importers.language import MOST_GUESSES, Form
from webnn.importers.language.families import Activation, Architecture, Layer
from webnn.importers.language.rotary import Rotary
from webnn.importers.language.weights import Weights
from webnn.importers.model import unknown_output
from webnn.ir import Builder, Constant, Dim, Graph, TensorType, Value, checkpoint, dims
from webnn.ir.types import float16, float32, int64
from webnn.passes.folding import FOLDING

_LEAST_SIZES = {"batch_size": 1, "sequence_length": 1, "past_sequence_length": 0}
_ACTIVATIONS: dict[Activation, Callable[[Value], Value]] = {
    "silu": lambda input: input * ops.sigmoid(input),
    "gelu": ops.gelu,
    "gelu_tanh": partial(ops.gelu, approximate=True),
    "relu": ops.relu,
}


def build_decoder(
    architecture: Architecture, weights: Weights, form: Form, sizes: Mapping[str, int], extra_outputs: Sequence[str]
) -> Graph:
    for name, size in sizes.items():
        if name not in _LEAST_SIZES:
            raise TypeError(f"the model has no dimension named {name}; it has {', '.join(sorted(_LEAST_SIZES))}")
        if size < _LEAST_SIZES[name]:
            raise TypeError(f"the dimension {name} cannot be {size}")
    batch, new, past = (sizes.get(name, dims.named(name, least)) for name, least in _LEAST_SIZES.items())
    with Builder(FOLDING) as builder:
        decoder = _Decoder(architecture, weights, form, builder, (batch, new), past)
        outputs = {"logits": decoder.logits(), **decoder.presents}
        for name in extra_outputs:
            if name not in decoder.inner and name not in outputs:
                raise unknown_output(name, list(decoder.inner), list(outputs)[:3])
            outputs[name] = decoder.inner.get(name) or outputs[name]
        weights.refuse_unused()
        return checkpoint(builder.finish(outputs), "import")


class _Decoder:
    def __init__(
        self, model: Architecture, weights: Weights, form: Form, builder: Builder, shape: tuple[Dim, Dim], past: Dim
    ) -> None:
        self.model, self.family, self.weights, self.form, self.builder = model, model.family, weights, form, builder
        (self.batch, new), self.past = shape, past
        # Beside the error of quantised weights, that of a float16 cache does not count, and it halves the traffic.
        self.cache_type = float16 if weights.is_quantized or form.has_narrow_cache else float32
        self.presents: dict[str, Value] = {}
        self.inner: dict[str, Value] = {}
        """What each layer gives, for `extra_outputs`."""
        self.ids = builder.input("input_ids", TensorType(int64, shape))
        self.lengths = ops.reshape(ops.size_as(past + new, int64), [1])
        """How many tokens each row has, the new ones among them."""
        if form.is_padded:
            mask = builder.input("attention_mask", TensorType(int64, [self.batch, dims.named("total_sequence_length")]))
            self.lengths = ops.reduce_sum(mask, axes=[1])
        rotaries = dict.fromkeys(layer.rotary for layer in model.layers)
        self.angles = {rotary: self._angles(rotary) for rotary in rotaries if rotary}

    def logits(self) -> Value:
        model = self.model
        with self.builder.labelled("token_embd"):
            hidden = self.weights.embed(self.ids, model.vocabulary, model.width)
            if self.family.scales_embedding:
                hidden = hidden * math.sqrt(model.width)
        scored = dims.minimum(hidden.shape[1], 1 + MOST_GUESSES) if self.form.checks_guesses else 1
        for number, layer in enumerate(model.layers):
            # Of the last layer, only the keys and values are needed for every position.
            is_cut = number == len(model.layers) - 1 and not self.form.every_position
            with self.builder.labelled(f"blk.{number}"):
                hidden = self._attend(hidden, number, layer, scored if is_cut else hidden.shape[1])
                hidden = self.inner[f"blk.{number}"] = self._feed_forward(hidden, f"blk.{number}")
        hidden = self.inner["output_norm"] = self._normalized(hidden, "output_norm")
        with self.builder.labelled("output"):
            logits = self.weights.score(hidden, model.vocabulary)
            return ops.tanh(logits / model.logit_cap) * model.logit_cap if model.logit_cap else logits

    def _attend(self, hidden: Value, number: int, layer: Layer, queries: Dim) -> Value:
        """Gives the last `queries` positions."""
        model, name = self.model, f"blk.{number}"
        input = self._normalized(hidden, f"{name}.attn_norm")
        query = self._heads(_last(input, 1, queries), name, "q", layer.rotary)
        key = self._cached(self._heads(input, name, "k", layer.rotary), f"{number}.key")
        value = self._cached(self._heads(input, name, "v", None), f"{number}.value")
        with self.builder.labelled(f"{name}.attention"):
            result = ops.attention(
                query,
                key,
                value,
                key_counts=self.lengths if self.form.is_padded else None,
                query_offsets=self._start_of(queries) if self.form.is_padded else None,
                scale=model.score_scale,
                causal=True,
                window=None if layer.window is None else layer.window - 1,
            )
            result = ops.merge_heads(result)
        result = self._project(result, f"{name}.attn_output", [model.width])
        if self.family.normalizes_results:
            result = self._normalized(result, f"{name}.post_attention_norm")
        return _last(hidden, 1, queries) + result

    def _heads(self, input: Value, name: str, which: str, rotary: Rotary | None) -> Value:
        """The queries, keys or values, as [batch, head, position, feature]."""
        model, part = self.model, "qkv".index(which)
        counts = model.heads, model.key_heads, model.key_heads
        sizes = [count * model.head_size for count in counts]
        if self.family.is_fused:
            flat = self._project(input, f"{name}.attn_qkv", sizes, part)
        else:
            flat = self._project(input, f"{name}.attn_{which}", [sizes[part]])
        heads = ops.reshape(flat, (*input.shape[:2], counts[part], model.head_size))
        if self.family.normalizes_heads and which != "v":
            heads = self._normalized(heads, f"{name}.attn_{which}_norm")
        heads = ops.transpose(heads, permutation=ops.HEADS_AND_POSITIONS)
        if rotary is None:
            return heads
        cos, sin = (_last(table, 2, input.shape[1]) for table in self.angles[rotary])
        return ops.rotary_embedding(heads, cos, sin, interleaved=self.family.is_interleaved)

    def _angles(self, rotary: Rotary) -> tuple[Value, Value]:
        """Cosines and sines of [batch, 1, position, pair]."""
        new = self.ids.shape[1]
        with self.builder.labelled("rotary"):
            frequencies: Value = Constant.of(rotary.frequencies, float32)
            if rotary.switch:
                is_long = ops.along(self.lengths, 0, 4) > rotary.switch
                frequencies = ops.select(is_long, Constant.of(rotary.long_frequencies, float32), frequencies)
            positions = ops.along(self._start_of(new), 0, 4) + ops.along(ops.iota(new), 2, 4)
            angles = ops.cast(positions, float32) * frequencies
            return ops.cos(angles) * rotary.magnitude, ops.sin(angles) * rotary.magnitude

    def _cached(self, new: Value, name: str) -> Value:
        """All the keys or values so far."""
        shape = self.batch, self.model.key_heads, self.past, self.model.head_size
        past = self.builder.input(f"past_key_values.{name}", TensorType(self.cache_type, shape))
        new, count = ops.cast(new, self.cache_type), new.shape[2]
        if self.form.is_padded:
            present = ops.extend_cache(past, new, self._start_of(count), length=self.past + count)
        else:
            present = ops.concat([past, new], 2)
        self.presents[f"present.{name}"] = present
        return ops.cast(present, float32)

    def _start_of(self, count: Dim) -> Value:
        """In each row, the position of the first of the last `count` tokens."""
        return self.lengths - ops.size_as(count, int64)

    def _feed_forward(self, hidden: Value, name: str) -> Value:
        size, input = self.model.inner_width, self._normalized(hidden, f"{name}.ffn_norm")
        if self.family.is_fused:
            gate, up = (self._project(input, f"{name}.ffn_up", [size, size], part) for part in range(2))
        else:
            gate, up = (self._project(input, f"{name}.{part}", [size]) for part in ("ffn_gate", "ffn_up"))
        result = self._project(_ACTIVATIONS[self.model.activation](gate) * up, f"{name}.ffn_down", [self.model.width])
        if self.family.normalizes_results:
            result = self._normalized(result, f"{name}.post_ffw_norm")
        return hidden + result

    def _project(self, input: Value, name: str, sizes: Sequence[int], part: int = 0) -> Value:
        with self.builder.labelled(name):
            return self.weights.project(input, name, sizes, part)

    def _normalized(self, input: Value, name: str) -> Value:
        scale = self.weights.vector(f"{name}.weight", input.shape[-1]) + np.float32(self.family.norm_offset)
        with self.builder.labelled(name):
            return ops.rms_normalization(input, scale=Constant(scale, f"{name}.weight"), epsilon=self.model.epsilon)


def _last(value: Value, axis: int, count: Dim) -> Value:
    return value if count == value.shape[axis] else ops.slice_axis(value, axis, value.shape[axis] - count, count)
