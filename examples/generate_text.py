"""Answer a prompt with SmolLM2, a small chat model, one token at a time.

    pip install tokenizers -r benchmarks/requirements-models.txt
    python benchmarks/models.py models smollm-int4
    python examples/generate_text.py models/smollm-int4/model.onnx "Why is the sky blue?"

Run these in the repository's folder. The second downloads HuggingFaceTB/SmolLM2-135M-Instruct and exports it with 4-bit
weights, which takes PyTorch. This script itself needs only tokenizers, and tokenizer.json beside the model.
"""

import argparse
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import webnn

END_OF_TURN = "<|im_end|>"
SYSTEM_PROMPT = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"  # From its chat template.
REPETITION_PENALTY = 1.0
"""Taken off a token's logit each time that it is written. Without it, so small a model soon goes round in circles."""


def continuation(model: webnn.Model, prompt: list[int]) -> Iterator[int]:
    """The likeliest next token, again and again. The key/value cache spares the model from rereading the others."""
    penalties = np.zeros(model.outputs["logits"].shape[-1], np.float32)
    _, heads, _, head_size = model.outputs["present.0.key"].shape
    empty = np.zeros((1, heads, 0, head_size), np.float32)
    cache = {name: empty for name in model.inputs if name.startswith("past_key_values.")}
    unread, length = prompt, len(prompt)
    while True:
        outputs = model.run({"input_ids": [unread], "attention_mask": np.ones((1, length), np.int64), **cache})
        cache = {name: outputs[name.replace("past_key_values", "present")] for name in cache}
        token = int((outputs["logits"][0, -1] - penalties).argmax())
        penalties[token] += REPETITION_PENALTY
        unread, length = [token], length + 1
        yield token


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--tokens", type=int, default=100, help="the most to write; default: 100")
    arguments = parser.parse_args()
    for path in arguments.model, arguments.model.with_name("tokenizer.json"):
        if not path.is_file():
            parser.exit(2, f"There is no file at {path}.\n\n{__doc__}")
    model = webnn.load(arguments.model, webnn.create_context(cache_in_place=True))
    tokenizer = Tokenizer.from_file(str(arguments.model.with_name("tokenizer.json")))
    if hasattr(tokenizer, "compile"):  # From version 1 of `tokenizers` on; `transformers` installs an earlier one.
        tokenizer = tokenizer.compile()
    turns = {"system": SYSTEM_PROMPT, "user": arguments.prompt}
    chat = "".join(f"<|im_start|>{role}\n{text}{END_OF_TURN}\n" for role, text in turns.items())
    chat += "<|im_start|>assistant\n"

    written: list[int] = []
    shown, start = "", time.perf_counter()
    for token in continuation(model, tokenizer.encode(chat).ids):
        if [token] == tokenizer.encode(END_OF_TURN).ids or len(written) >= arguments.tokens:
            break
        written.append(token)
        text = tokenizer.decode(written).rstrip("\N{REPLACEMENT CHARACTER}")  # A letter may take several tokens.
        print(text[len(shown) :], end="", flush=True)
        shown = text
    print()
    print(f"{len(written)} tokens, {len(written) / (time.perf_counter() - start):.0f} a second", file=sys.stderr)


if __name__ == "__main__":
    main()
