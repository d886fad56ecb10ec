"""Time PyTorch modules in eager mode and under torch.compile, with inductor and with webnn, and print a table.

    .ci/pytorch python benchmarks/pytorch.py [MODEL ...]

The models have their published sizes and random weights. Each engine has a process of its own, and they take turns.
A time is the median of the turns, under torch.no_grad(). "First call" starts from an empty cache, with PyTorch
imported; inductor keeps its precompiled C++ headers. The engine "frozen" is inductor with its option `freezing`, under
which it no longer follows changes to the weights.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path

import numpy as np
import timm
import torch
from results import Rows, record
from torch.utils._pytree import tree_leaves
from transformers import BertConfig, BertModel, GPT2Config, GPT2Model, WhisperConfig
from transformers.models.whisper.modeling_whisper import WhisperEncoder
from turns import Worker

TURN_SECONDS = 0.25
TOLERANCE = 1e-4
Example = tuple[torch.nn.Module, dict[str, torch.Tensor]]


def text(module: torch.nn.Module) -> Example:
    ids = torch.randint(1000, 30000, (1, 128))
    return module, {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def image(name: str, **options: object) -> Example:
    """Its batch normalisations get the statistics of one batch, without which activations would fade or explode."""
    module = timm.create_model(name, **options)
    if norms := [layer for layer in module.modules() if isinstance(layer, torch.nn.BatchNorm2d)]:
        for norm in norms:
            norm.momentum = 1
        module(torch.randn(2, 3, 224, 224))
    return module, {"x": torch.randn(1, 3, 224, 224)}


MODELS: dict[str, Callable[[], Example]] = {
    "minilm": lambda: text(BertModel(BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536))),
    "bert-base": lambda: text(BertModel(BertConfig())),
    "gpt2": lambda: text(GPT2Model(GPT2Config(use_cache=False))),
    "whisper-encoder": lambda: (WhisperEncoder(WhisperConfig()), {"input_features": torch.randn(1, 80, 3000)}),
    "vit-small": lambda: image("vit_small_patch16_224"),
    "resnet50": lambda: image("resnet50", zero_init_last=False),
    "mobilenet": lambda: image("mobilenetv2_100"),
    "convnext-tiny": lambda: image("convnext_tiny", ls_init_value=0.1),
}


def frozen(module: torch.nn.Module) -> Callable[..., object]:
    import_module("torch._inductor.config").freezing = True  # Dynamo reads it too, and would not see it in `options`.
    return torch.compile(module)


ENGINES: dict[str, Callable[[torch.nn.Module], Callable[..., object]]] = {
    "eager": lambda module: module,
    "inductor": torch.compile,
    "frozen": frozen,
    "webnn": lambda module: torch.compile(module, backend="webnn", options={"fallback": False}),
}


@torch.no_grad()
def _work(model: str, engine: str, cache: Path) -> Iterator[object]:
    os.environ.update(WEBNN_CACHE=str(cache / "webnn"), TORCHINDUCTOR_CACHE_DIR=str(cache / engine))
    torch.manual_seed(0)
    module, inputs = MODELS[model]()
    start, call = time.perf_counter(), ENGINES[engine](module.eval())
    first = tree_leaves(call(**inputs))[0]
    yield time.perf_counter() - start, first.numpy()
    while True:
        time.sleep(0.05)  # The last engine's threads spin for a while after its turn.
        call(**inputs)
        ends = [time.perf_counter()]
        while ends[-1] - ends[0] < TURN_SECONDS:
            call(**inputs)
            ends.append(time.perf_counter())
        yield float(np.median(np.diff(ends)))


class Engine(Worker):
    def __init__(self, model: str, engine: str, cache: Path) -> None:
        """Returns after the first call."""
        # Inductor may compile in processes of its own, which a daemon cannot have.
        super().__init__(_work, model, engine, cache, start_method="forkserver", daemon=False)
        self.first_seconds, self.output = self.first_result()


def race(model: str, engines: list[str], turns: int, cache: Path) -> dict[str, dict[str, float]]:
    workers = {engine: Engine(model, engine, cache) for engine in engines}
    timings = zip(*([worker.turn() for worker in workers.values()] for _ in range(turns)))
    truth, row = workers["eager"].output, {}
    for (engine, worker), seconds in zip(workers.items(), timings):
        worker.stop()
        error = float(np.abs(worker.output - truth).max() / np.abs(truth).max())
        row[engine] = {"ms": 1000 * statistics.median(seconds), "cold_start_s": worker.first_seconds, "error": error}
    return row


def print_summary(rows: Rows, peers: list[str]) -> None:
    for peer in peers:
        speeds = [row[peer]["ms"] / row["webnn"]["ms"] for row in rows.values()]
        print(
            f"\nwebnn is {statistics.geometric_mean(speeds):.2f}x as fast as {peer}, and at least {min(speeds):.2f}x."
        )
        if peer != "eager":
            shares = [row["webnn"]["cold_start_s"] / row[peer]["cold_start_s"] for row in rows.values()]
            print(
                f"Its first call takes {statistics.geometric_mean(shares):.2f} as long, and at most {max(shares):.2f}."
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--peers", nargs="*", choices=["inductor", "frozen"], default=["inductor"], help="beside eager")
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--cache", type=Path, metavar="FOLDER", help="keep the caches here; a second run starts warm")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure to this file")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - MODELS.keys():
        parser.error(f"there is no model named {', '.join(unknown)}")
    multiprocessing.set_forkserver_preload(["timm", "torch._dynamo", *(x.__module__ for x in (BertModel, GPT2Model))])
    engines, rows = ["eager", *arguments.peers, "webnn"], {}
    headings = [*(f"{name}, ms" for name in engines), *(f"First call of {name}, s" for name in engines[1:]), "Error"]
    print(f"| Model | {' | '.join(headings)} |\n| --- |{' ---: |' * len(headings)}")
    for model in arguments.models:
        with tempfile.TemporaryDirectory() as empty:
            row = rows[model] = race(model, engines, arguments.turns, (arguments.cache or Path(empty)) / model)
        figures = [*(row[name]["ms"] for name in engines), *(row[name]["cold_start_s"] for name in engines[1:])]
        print(f"| {model} | {' | '.join(f'{x:.1f}' for x in figures)} | {row['webnn']['error']:.0e} |", flush=True)
    print_summary(rows, engines[:-1])
    if arguments.json:
        record(arguments.json, rows, threads=torch.get_num_threads(), turns=arguments.turns, torch=torch.__version__)
    if different := [model for model, row in rows.items() if not row["webnn"]["error"] < TOLERANCE]:
        sys.exit(f"The results differ for {', '.join(different)}.")


if __name__ == "__main__":
    main()
