"""Time `generate` on GGUF files beside llama.cpp, ik_llama.cpp and onnxruntime-genai, or compare perplexities.

    python benchmarks/generation.py model.gguf --llama-cpp llama.cpp/build/bin [--ik] [--genai FOLDER] [--depth 4096]
    python benchmarks/generation.py model.gguf --llama-cpp llama.cpp/build/bin --perplexity text.txt

Each round runs each engine in a fresh process, and the table gives the medians. webnn samples and decodes each token,
`llama-bench` and ik_llama.cpp do neither, and onnxruntime-genai takes the likeliest token. `--ik` needs the package
`ik-llama-cpp-python`, and `--genai` takes the same model as its builder writes it.

webnn first runs without guessing, so that its speed does not depend on the text. With `--answers` it then answers five
questions, with and without guesses in turn, which needs a model with real weights.

The other engines get huge pages. llama.cpp runs with each of `--llama-settings`, and the best of each figure counts.
"""

import argparse
import json
import os
import random
import re
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

from results import processor

SAMPLING = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "seed": 0}
QUESTIONS = [
    "Write a story about a lighthouse keeper.",
    "Explain how a transistor works.",
    "Write a Python function that merges two sorted lists, with tests.",
    "Give me ten tips for learning French.",
    "What caused the First World War?",
]
ANSWERS = {"sampled answers": SAMPLING, "greedy answers": {"temperature": 0}}
CHUNK = 512
"""As `llama-perplexity` does, the text is cut into chunks, and the second half of each is scored."""
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
Figures = dict[str, float]


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def random_tokens(count: int) -> list[int]:
    return [random.randrange(100, 10_000) for _ in range(count)]


def megabytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def load(path: Path, options: argparse.Namespace):
    import webnn

    context = webnn.create_context(threads=options.threads, instruction_set=options.instruction_set)
    return webnn.load_language_model(path, context)


def in_webnn(path: Path, options: argparse.Namespace) -> Figures:
    writer, without_guesses = load(path, options), mock.patch("webnn.generation.guessing.Guesser.guess", lambda *_: [])

    def write(prompt: list[int], count: int) -> list[int]:
        answer = writer.generate(prompt, max_tokens=count, min_tokens=count, **SAMPLING)
        "".join(answer)
        return prompt + answer.tokens

    def seconds_to_answer(question: str, sampling: dict[str, float]) -> float:
        """From the first token on."""
        writer.forget()
        next(answer := writer.generate(question, max_tokens=options.tokens, min_tokens=options.tokens, **sampling))
        return seconds(lambda: "".join(answer))

    past = write(random_tokens(options.depth or options.prompt), 1)
    if not options.depth:
        writer.forget()
        past = random_tokens(1)
    start, past = time.perf_counter(), without_guesses(write)(past, options.tokens)
    generation = options.tokens / (time.perf_counter() - start)
    prompt = (past[:-1] if options.depth else []) + random_tokens(options.prompt)
    figures = {"generation": generation, "prompt": options.prompt / seconds(lambda: write(prompt, 1))}
    figures["memory"] = megabytes(resource.getrusage(resource.RUSAGE_SELF))
    size = bytes_a_token(writer._decoder.model, path, options)
    figures["bandwidth"] = bandwidth(size, options)
    figures["share"] = generation * size / figures["bandwidth"]
    for name, sampling in ANSWERS.items() if options.answers else []:
        ways = seconds_to_answer, without_guesses(seconds_to_answer)
        guessing, plain = map(sum, zip(*([way(question, sampling) for way in ways] for question in QUESTIONS)))
        figures |= {name: len(QUESTIONS) * (options.tokens - 1) / guessing, f"gain of {name}": plain / guessing}
    return figures


def bandwidth(size: int, options: argparse.Namespace) -> float:
    """Of a plain loop. This loads the compiler, so the peak memory is taken first."""
    from webnn.compiler.isa import host_target
    from webnn.tools.ceilings import bytes_a_second

    return bytes_a_second(host_target(), options.threads, size)


def bytes_a_token(model, path: Path, options: argparse.Namespace) -> int:
    """Those of the weights and of the cache."""
    caches = [type for type in model.signature.inputs.values() if type.rank == 4]
    row_bytes = sum(type.shape[1] * type.shape[3] * type.dtype.itemsize for type in caches)
    return path.stat().st_size + row_bytes * (options.depth + options.tokens // 2)


def in_ik(path: Path, options: argparse.Namespace) -> Figures:
    from ik_llama_cpp import _ctypes_api as ik
    from ik_llama_cpp._internals import make_batch_range

    ik.llama_backend_init()
    loading, running = ik.llama_model_default_params(), ik.llama_context_default_params()
    loading.repack_tensors, loading.use_mmap = True, False
    running.n_ctx = running.n_batch = options.depth + options.tokens + options.prompt
    running.n_threads = running.n_threads_batch = options.threads
    running.flash_attn = True
    context = ik.llama_init_from_model(ik.llama_model_load_from_file(bytes(path), loading), running)

    def read(count: int, start: int) -> None:
        if not start:
            ik.llama_kv_cache_clear(context)
        if ik.llama_decode(context, make_batch_range(random_tokens(count), pos_start=start)):
            raise RuntimeError("ik_llama.cpp failed")

    read(options.depth or options.prompt, 0)
    generation = options.tokens / seconds(lambda: [read(1, options.depth + at) for at in range(options.tokens)])
    start = options.depth + options.tokens if options.depth else 0
    return {"generation": generation, "prompt": options.prompt / seconds(lambda: read(options.prompt, start))}


def in_genai(path: Path, options: argparse.Namespace) -> Figures:
    import onnxruntime_genai as genai

    config = genai.Config(str(options.genai))
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": options.threads}}}}))
    model, length = genai.Model(config), options.depth + options.tokens + options.prompt + 2
    parameters = genai.GeneratorParams(model)
    parameters.set_search_options(max_length=length, min_length=length)
    generator = genai.Generator(model, parameters)
    generator.append_tokens(random_tokens(options.depth or options.prompt))
    if not options.depth:
        generator = genai.Generator(model, parameters)
        generator.append_tokens(random_tokens(1))
    generator.generate_next_token()
    generation = options.tokens / seconds(lambda: [generator.generate_next_token() for _ in range(options.tokens)])
    generator = generator if options.depth else genai.Generator(model, parameters)
    prompt = random_tokens(options.prompt)
    return {"generation": generation, "prompt": options.prompt / seconds(lambda: generator.append_tokens(prompt))}


IN_PYTHON = {"webnn": in_webnn, "ik_llama.cpp": in_ik, "onnxruntime-genai": in_genai}


def output_of(*command: object, **variables: str) -> tuple[str, float]:
    """What it printed, and its peak memory."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(list(map(str, command)), env=os.environ | variables, **pipes) as process:
        text = process.stdout.read().decode(errors="replace")
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command[0]} failed:\n{text[-2000:]}")
    return text, megabytes(usage)


def measure(engine: str, path: Path, options: argparse.Namespace) -> Figures:
    if engine in IN_PYTHON:
        variables = {} if engine == "webnn" else HUGE_PAGES
        text, memory = output_of(sys.executable, *sys.argv, "--only", engine, path, **variables)
        return {"memory": memory} | json.loads(re.findall(r"^\{.*", text, re.M)[-1])
    runs = [in_llama_bench(path, settings.split(), options) for settings in options.llama_settings]
    return {name: (min if name == "memory" else max)(run[name] for run in runs) for name in runs[0]}


def in_llama_bench(path: Path, settings: list[str], options: argparse.Namespace) -> Figures:
    sizes = "-p", options.prompt, "-n", options.tokens, "-d", options.depth, "-t", options.threads
    settings = [*settings, "--load-mode", "none", "-r", "1", "-o", "jsonl"]
    text, memory = output_of(options.llama_cpp / "llama-bench", "-m", path, *sizes, *settings, **HUGE_PAGES)
    prompt, generation = (json.loads(line)["avg_ts"] for line in re.findall(r"^\{.*", text, re.M))
    return {"prompt": prompt, "generation": generation, "memory": memory}


def race(path: Path, options: argparse.Namespace) -> None:
    wanted = {"llama.cpp": options.llama_cpp, "ik_llama.cpp": options.ik, "onnxruntime-genai": options.genai}
    engines = ["webnn", *filter(wanted.get, wanted)]
    rounds = [{engine: measure(engine, path, options) for engine in engines} for _ in range(options.rounds)]
    print(f"\n{path.name} after {options.depth} tokens\n")
    print("| Engine | Prompt, tokens/s | Generation, tokens/s | Peak memory, MB |\n| --- | ---: | ---: | ---: |")
    for engine in engines:
        figures = (
            statistics.median(each[engine][name] for each in rounds) for name in ("prompt", "generation", "memory")
        )
        print(f"| {engine} | {' | '.join(f'{figure:,.{int(figure < 100)}f}' for figure in figures)} |")
    own = {name: statistics.median(each["webnn"][name] for each in rounds) for name in rounds[0]["webnn"]}
    for name in ANSWERS if options.answers else []:
        print(f"| webnn, {name} | | {own[name]:,.1f}, of which guesses make {own[f'gain of {name}']:.2f}x | |")
    print(f"\nwebnn generates at {own['share']:.0%} of {own['bandwidth'] / 1e9:.0f} GB/s.", flush=True)


def perplexity(path: Path, options: argparse.Namespace) -> None:
    import numpy as np

    writer, losses = load(path, options), []
    tokens = writer.encode(options.perplexity.read_text("utf-8").removesuffix("\n"))
    chunks = min(len(tokens) // CHUNK, options.chunks)
    for chunk in np.reshape(tokens[: chunks * CHUNK], (chunks, CHUNK)):
        logits = writer.logits(chunk.tolist())[CHUNK // 2 : -1]
        logits -= logits.max(axis=1, keepdims=True)
        losses.append(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(logits)), chunk[CHUNK // 2 + 1 :]])
    settings = "-f", options.perplexity, "-c", CHUNK, "--chunks", chunks, "-t", options.threads, "--no-escape"
    text, _ = output_of(options.llama_cpp / "llama-perplexity", "-m", path, *settings)
    own, other = np.exp(np.mean(losses)), float(re.findall(r"PPL = ([\d.]+)", text)[-1])
    print(f"| {path.name} | {own:.3f} | {other:.3f} | {own / other - 1:+.2%} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--llama-cpp", type=Path, required=True, help="the folder of llama-bench and llama-perplexity")
    parser.add_argument("--llama-settings", nargs="+", default=["-fa on", "-fa off", "-fa on --repack 0"])
    parser.add_argument("--answers", action="store_true")
    parser.add_argument("--ik", action="store_true")
    parser.add_argument("--genai", type=Path)
    parser.add_argument("--perplexity", type=Path, metavar="TEXT", help="for a model that adds no first token")
    for name, default in {"depth": 0, "prompt": 512, "tokens": 128, "rounds": 3, "threads": 2, "chunks": 16}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--instruction-set")
    parser.add_argument("--only", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only:
        engine, path = options.only
        print(f"\n{json.dumps(IN_PYTHON[engine](Path(path), options))}")
        return
    print(f"{processor()}, {options.threads} threads")
    for path in options.files:
        (perplexity if options.perplexity else race)(path, options)


if __name__ == "__main__":
    main()
