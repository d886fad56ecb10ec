"""Compare two models on your samples, or run one in two ways and find the first node where they part.

With two models, the first is the baseline, and -i may name a folder of samples. With one, the baseline is the reference
back end or, with --precision or --instruction-set, the same back end without them.
"""

import argparse
import os
import sys
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np

from webnn.api.graph import without
from webnn.api.model import Model, load
from webnn.cli import options, sample_files
from webnn.cli.media import Normalization
from webnn.cli.reporting import Status, as_json, note, print_table, printable, progress, type_of
from webnn.errors import NotSupportedError
from webnn.importers import Origin
from webnn.importers.repository import Repository, file_at
from webnn.ir import dims
from webnn.quantization.samples import Sample
from webnn.tools.compare import TOLERANCE, compare
from webnn.tools.compare_models import OutputComparison, compare_models, paired_outputs
from webnn.tools.sample_inputs import sample_inputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("other", nargs="?", metavar="OTHER", help="a second model, such as a quantised one")
    options.add_inputs(parser)
    options.add_context(parser)
    parser.add_argument("--against", choices=options.BACKENDS, help="the baseline's back end")
    parser.add_argument(
        "--tolerance",
        type=options.share,
        help=f"the difference allowed, as a share of a tensor's largest value; default: {TOLERANCE}. "
        "With two models, the relative error allowed; default: any",
    )


def execute(arguments: argparse.Namespace) -> Status:
    words = [arguments.other, *arguments.input] if arguments.other else arguments.input
    others = list(filter(_is_model, words))
    arguments.input = [word for word in words if word not in others]
    if len(others) > 1:
        raise TypeError(f"compare takes one model or two, not {len(others) + 1}")
    return _compare_models(arguments, others[0]) if others else _compare_runs(arguments)


def _is_model(word: str) -> bool:
    if os.path.isdir(word):
        with suppress(NotSupportedError):  # A folder of samples may have a config.json too.
            return isinstance(folder := file_at(word), Repository) and folder.fetch().is_file()
    return word.startswith("hf://") or word.lower().endswith((".onnx", ".tflite", ".gguf"))


def _compare_models(arguments: argparse.Namespace, path: str) -> Status:
    elsewhere = {"backend": arguments.against, "device": None} if arguments.against else {}
    with progress("Loading the models"):
        baseline = load(arguments.model, options.context_from(arguments, **elsewhere), dimensions=dict(arguments.dim))
        other = _load_other(path, arguments)
    pairs = paired_outputs(baseline, other)
    known = {*pairs, *pairs.values(), *baseline._caches.outputs, *other._caches.outputs}
    if unpaired := [*without(known, baseline.outputs), *without(known, other.outputs)]:
        note(f"Only one of the models gives {', '.join(map(printable, unpaired))}.")
    samples = _samples_for_both(arguments, baseline, other)
    with progress("Comparing"):
        outputs = compare_models(baseline, other, samples)
    limit = sys.float_info.max if arguments.tolerance is None else arguments.tolerance
    agree = all(output.error <= limit and not output.has_nan for output in outputs.values())
    if arguments.json:
        figures = {name: asdict(output) for name, output in outputs.items()}
        print(as_json({"samples": len(samples), "agree": agree, "outputs": figures}))
    else:
        heading = ["output", "error", "same largest", "worst sample"]
        print_table([heading, *(_row(name, output) for name, output in outputs.items())])
        worst = max(output.error for output in outputs.values())
        verdict = "" if arguments.tolerance is None else f", {'within' if worst <= limit else 'over'} {limit:g}"
        print(f"On {len(samples)} sample{'s' if samples[1:] else ''}, the largest error is {worst:.2g}{verdict}.")
    return Status.SUCCESS if agree else Status.DIFFERENT


def _load_other(path: str, arguments: argparse.Namespace) -> Model:
    """It may have been written with its dimensions pinned already."""
    inputs = Origin(path).read({}).graph.inputs if arguments.dim else ()
    free = dims.names_in(size for input in inputs for size in input.shape)
    return load(path, options.context_from(arguments), dimensions={n: size for n, size in arguments.dim if n in free})


def _samples_for_both(arguments: argparse.Namespace, baseline: Model, other: Model) -> list[tuple[Sample, Sample]]:
    if not arguments.input:
        first, second = _made_up_text(arguments, baseline, other) or [options.feeds_from(arguments, baseline)] * 2
        return [(Sample("made-up inputs", first), Sample("made-up inputs", second))]
    if arguments.shape:
        raise TypeError("--shape is for made-up inputs, but two models get only the samples that -i names")
    found, normalization = (
        sample_files.find_samples(arguments.input, baseline),
        Normalization(arguments.mean, arguments.std),
    )
    samples = sample_files.read_samples(found, baseline, normalization)
    if other.signature.inputs == baseline.signature.inputs:
        return list(zip(samples, samples))
    return list(zip(samples, sample_files.read_samples(found, other, normalization)))


def _made_up_text(arguments: argparse.Namespace, *models: Model) -> list[dict[str, Any]] | None:
    """Two decoders can share only their tokens, since each keeps its caches in a type and an order of its own."""
    shapes = dict(arguments.shape)
    if shapes.keys() - {"input_ids"} or not all(
        "input_ids" in model.inputs and "logits" in model.outputs and model._caches.inputs for model in models
    ):
        return None
    ones = sample_inputs(models[0], shapes=shapes)["input_ids"]
    sizes = [model.signature.outputs["logits"].shape[-1] for model in models]
    vocabulary = min(size if isinstance(size, int) else 2 for size in sizes)
    tokens = np.random.default_rng(arguments.seed).integers(0, vocabulary, ones.shape, ones.dtype)
    feeds = [start for model in models if (start := options.start_of_text(model, {"input_ids": tokens}))]
    if len(feeds) < len(models):
        return None
    note(f"Made up input_ids: {type_of(tokens)}, which start a text.")
    return feeds


def _row(name: str, output: OutputComparison) -> list[str]:
    error = f"{output.error:.2g}, with NaN" if output.has_nan else f"{output.error:.2g}"
    same_largest = "" if output.same_largest is None else f"{output.same_largest:.1%}"
    return [name, error, same_largest, f"{output.worst_error:.2g} on {output.worst_sample}" if output.error else ""]


def _compare_runs(arguments: argparse.Namespace) -> Status:
    tolerance = TOLERANCE if arguments.tolerance is None else arguments.tolerance
    varied = arguments.precision != "model" or arguments.instruction_set
    against = arguments.against or (arguments.backend if varied else "reference")
    baseline = options.context_from(arguments, backend=against, device=None, precision="model", instruction_set=None)
    model = options.model_from(arguments)
    feeds = options.feeds_from(arguments, model)
    with progress("Comparing"):
        result = compare(model, feeds, baseline, tolerance)
    if arguments.json:
        print(as_json({"backend": arguments.backend, "against": against, "agree": result.agree, **asdict(result)}))
    else:
        print_table([name, f"differs by {error:.2g}" if error else "is equal"] for name, error in result.errors.items())
        if parting := result.first_difference:
            print(f"They part at {printable(parting.node)}, by {parting.error:.2g}: {parting.detail}.")
        if result.first_infinity:
            print(f"The first infinity is in {printable(result.first_infinity)}.")
        if result.first_nan:
            print(f"The first NaN is in {printable(result.first_nan)}.")
        if result.agree:
            print(f"{arguments.backend} agrees with {against} to within {tolerance:g}.")
    return Status.SUCCESS if result.agree and not result.first_nan else Status.DIFFERENT
