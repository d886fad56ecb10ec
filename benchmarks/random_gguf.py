"""Writes a GGUF file of 1.07 billion random weights, in the shape of Llama 3.2 1B, to time with `generation.py`.

    python benchmarks/random_gguf.py smollm2.gguf Q4_K_M large.gguf

The tokenizer is that of the first file. Each tensor has the format that `llama-quantize` would give it.
"""

import argparse

import gguf
import numpy as np

from webnn.ops import BLOCK_FORMATS

LAYERS, WIDTH, HIDDEN, HEADS, KEY_HEADS, CONTEXT = 16, 2048, 8192, 32, 8, 8192


def random_blocks(name, rows, terms, numbers):
    """Weights around 0 that keep a row's norm, so that no engine meets denormals or infinities."""
    format = BLOCK_FORMATS[name]
    size = rows * terms // format.weights * format.block_bytes
    blocks = np.frombuffer(bytearray(numbers.bytes(size)), np.uint8).reshape(rows, -1)
    _, floats = format.split(blocks)
    bits = format.levels.bits + (format.scale_multipliers.bits if format.scale_multipliers else 0)
    scales = numbers.choice([-1, 1], floats.shape[:2]) * 2.0 ** (2 - bits) / terms**0.5
    floats[...] = scales[..., None] * [1, 2 ** (format.levels.bits - 1)][: format.floats]
    return blocks


def matrices(mixture, vocabulary):
    """Yields the name, format, rows and terms of each."""
    usual, narrow = mixture.removesuffix("_M"), WIDTH // HEADS * KEY_HEADS
    yield "token_embd", "Q6_K", vocabulary, WIDTH
    for layer in range(LAYERS):
        is_sensitive = not LAYERS // 8 <= layer < 7 * LAYERS // 8 or (layer - LAYERS // 8) % 3 == 2
        finer = "Q6_K" if mixture == "Q4_K_M" and is_sensitive else usual
        for name, *rest in [
            ("attn_q", usual, WIDTH, WIDTH),
            ("attn_k", usual, narrow, WIDTH),
            ("attn_v", finer, narrow, WIDTH),
            ("attn_output", usual, WIDTH, WIDTH),
            ("ffn_gate", usual, HIDDEN, WIDTH),
            ("ffn_up", usual, HIDDEN, WIDTH),
            ("ffn_down", finer, WIDTH, HIDDEN),
        ]:
            yield f"blk.{layer}.{name}", *rest


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tokenizer")
    parser.add_argument("mixture", choices=["Q4_0", "Q4_K_M"])
    parser.add_argument("destination")
    arguments = parser.parse_args()
    fields, writer = gguf.GGUFReader(arguments.tokenizer).fields, gguf.GGUFWriter(arguments.destination, "llama")
    for name, field in fields.items():
        if name.startswith("tokenizer."):
            writer.add_key_value(name, field.contents(), *field.types)
    writer.add_block_count(LAYERS)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KEY_HEADS)
    writer.add_context_length(CONTEXT)
    writer.add_rope_freq_base(500_000)
    writer.add_layer_norm_rms_eps(1e-5)
    numbers = np.random.default_rng(0)
    for name, format, rows, terms in matrices(arguments.mixture, len(fields["tokenizer.ggml.tokens"].data)):
        blocks = random_blocks(format, rows, terms, numbers)
        writer.add_tensor(f"{name}.weight", blocks, raw_dtype=gguf.GGMLQuantizationType[format])
    for name in "output_norm", *(f"blk.{layer}.{part}_norm" for layer in range(LAYERS) for part in ("attn", "ffn")):
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
