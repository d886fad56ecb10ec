"""The perplexity that SmolLM2 loses in int4, beside the export of ONNX Runtime GenAI.

    python benchmarks/perplexity.py models --text test.txt --samples valid.txt --output small

`models` is the folder that `models.py` fills. The two texts must be different ones. Every file is run on webnn, and
again on ONNX Runtime.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

import webnn
from webnn.quantization.samples import runnable_samples

Feeds = dict[str, np.ndarray]


def passages(path: Path, tokenizer: Tokenizer, count: int, length: int) -> list[Feeds]:
    """Spread evenly over the text."""
    tokens = np.array(tokenizer.encode(path.read_text("utf-8")).ids)
    starts = np.linspace(0, len(tokens) - length, count).astype(int)
    return [
        {"input_ids": tokens[None, start : start + length], "attention_mask": np.ones((1, length), np.int64)}
        for start in starts
    ]


def perplexity(logits_for: Callable[[Feeds], np.ndarray], texts: list[Feeds]) -> float:
    losses = []
    for feeds in texts:
        logits, following = logits_for(feeds)[0, :-1], feeds["input_ids"][0, 1:]
        logits -= logits.max(axis=1, keepdims=True)
        losses.append(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(following)), following])
    return float(np.exp(np.mean(losses, dtype=np.float64)))


def on_webnn(model: webnn.Model, texts: list[Feeds]) -> float:
    return perplexity(lambda feeds: model.run(feeds, ["logits"])["logits"], texts)


def on_onnx_runtime(path: Path, texts: list[Feeds], threads: int) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options)
    return perplexity(lambda feeds: session.run(["logits"], dict(feeds))[0], texts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("--text", type=Path, required=True, help="to measure on")
    parser.add_argument("--samples", type=Path, required=True, help="to quantise with")
    parser.add_argument("--output", type=Path, required=True, help="a folder for the quantised models")
    parser.add_argument("--passages", type=int, default=24, help="how many, of 256 tokens, to measure on")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()

    context, source = webnn.create_context(threads=arguments.threads), arguments.models / "smollm"
    model, tokenizer = (
        webnn.load(source / "model.onnx", context),
        Tokenizer.from_file(str(source / "tokenizer.json")),
    )
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # Version 1 needs that.
    texts = runnable_samples(model, passages(arguments.text, tokenizer, arguments.passages, 256))
    original = on_webnn(model, texts)
    print(f"float32: {megabytes(model):.1f} MB, perplexity {original:.2f}", flush=True)

    def show(title: str, path: Path) -> None:
        small = webnn.load(path, context)
        ours, theirs = on_webnn(small, texts), on_onnx_runtime(path, texts, arguments.threads)
        figures = f"{ours:.2f} ({ours - original:+.2f}), on ONNX Runtime {theirs:.2f} ({theirs - original:+.2f})"
        print(f"{title}: {megabytes(small):.1f} MB, perplexity {figures}", flush=True)

    show("ONNX Runtime GenAI", arguments.models / "smollm-int4" / "model.onnx")
    arguments.output.mkdir(exist_ok=True)
    for name, samples in ("without", None), ("with", passages(arguments.samples, tokenizer, 24, 256)):
        start = time.process_time()
        small = webnn.quantize(model, "int4", samples=samples)
        seconds = time.process_time() - start
        webnn.export(small, path := arguments.output / f"{name}-samples.onnx")
        show(f"webnn {name} samples, made in {seconds:.0f} s of CPU time", path)


def megabytes(model: webnn.Model) -> float:
    return sum(path.stat().st_size for path in model.files) / 1e6


if __name__ == "__main__":
    main()
