"""Rank sentences by how close they are in meaning to a question, with the MiniLM sentence encoder.

    python examples/similar_sentences.py ["QUESTION" ["SENTENCE" ...]]

Needs huggingface_hub and tokenizers. The first run downloads the model, which is 90 MB.
"""

import sys
import time

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import webnn

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
QUESTIONS = ["How do I get my money back?", "Is it going to rain?", "What should I cook tonight?"]
SENTENCES = [
    "Refunds reach your card within five working days.",
    "Expect heavy showers and thunder this afternoon.",
    "This quick pasta recipe makes a fine dinner for two.",
    "The goalkeeper saved a penalty in the last minute.",
    "Trains to the airport leave every ten minutes.",
]


def load_tokenizer(path: str):
    """From version 1 of `tokenizers` on, a tokenizer must be compiled. `transformers` installs an earlier version."""
    tokenizer = Tokenizer.from_file(path)
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def embed(model: webnn.Model, tokenizer, texts: list[str]) -> np.ndarray:
    """One vector of length 1 for each text: the mean over its tokens."""
    encodings = tokenizer.encode_batch(texts)
    longest = max(sum(encoding.attention_mask) for encoding in encodings)  # This tokenizer pads every text to 128.
    ids = np.array([encoding.ids[:longest] for encoding in encodings], np.int64)
    mask = np.array([encoding.attention_mask[:longest] for encoding in encodings], np.int64)
    outputs = model.run({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
    sums = (outputs["last_hidden_state"] * mask[..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main() -> None:
    if sys.argv[1:] in (["-h"], ["--help"]):
        print(__doc__)
        return
    questions, sentences = sys.argv[1:2] or QUESTIONS, sys.argv[2:] or SENTENCES
    tokenizer = load_tokenizer(hf_hub_download(REPOSITORY, "tokenizer.json"))
    model = webnn.load(f"hf://{REPOSITORY}/onnx/model.onnx")

    start = time.perf_counter()
    vectors = embed(model, tokenizer, questions + sentences)
    milliseconds = 1000 * (time.perf_counter() - start)

    for question, scores in zip(questions, vectors[: len(questions)] @ vectors[len(questions) :].T):
        print(question)
        for score, sentence in sorted(zip(scores, sentences), reverse=True)[:3]:
            print(f"  {score:5.2f}  {sentence}")
    print(f"\nEmbedded {len(vectors)} texts in {milliseconds:.0f} ms.")


if __name__ == "__main__":
    main()
