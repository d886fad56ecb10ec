"""Time unmodified libraries on ONNX Runtime and on webnn.onnxruntime, compare their results, and print a table.

    pip install -r benchmarks/requirements-libraries.txt
    python benchmarks/libraries.py [WORKLOAD ...]

Each engine has a process of its own, and they take turns. A time covers the library's whole call, with its own work
before and after the model, and is the median of the turns. "First result" runs from importing the library to the end of
the first call; for webnn it is given with an empty cache, and then with a filled one.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from results import Rows, record

Job = Callable[[], tuple[Any, np.ndarray]]
"""Gives what must be equal on both engines, and numbers that must be close."""

LINES = [
    "Refunds reach your card within five working days.",
    "Expect heavy showers and thunder this afternoon.",
    "This quick pasta recipe makes a dinner for two.",
    "The goalkeeper saved a penalty in minute 89.",
    "Trains to the airport leave every 10 minutes.",
    "Invoice 2041-B: total due $1,275.40",
]
SAMPLE_RATE = 16000
ENCODER = "Xenova/all-MiniLM-L6-v2"
TOLERANCE = 1e-3


def _embedding(texts: list[str], batch_size: int) -> Job:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model(ENCODER, PoolingType.MEAN, True, ModelSource(hf=ENCODER), dim=384)
    model = TextEmbedding(ENCODER)

    def job() -> tuple[Any, np.ndarray]:
        vectors = np.array(list(model.embed(texts, batch_size=batch_size)))
        return vectors.shape, vectors

    return job


def fastembed_documents() -> Job:
    rng = np.random.default_rng(0)
    return _embedding([" ".join(rng.choice(LINES, rng.integers(2, 10))) for _ in range(32)], batch_size=256)


def fastembed_queries() -> Job:
    return _embedding(LINES * 4, batch_size=1)


def rapidocr_page() -> Job:
    import rapidocr
    from PIL import Image, ImageDraw, ImageFont

    page = Image.new("RGB", (960, 736), "white")
    ImageDraw.Draw(page).multiline_text((40, 60), "\n".join(LINES), "black", ImageFont.load_default(34), spacing=70)
    folder = Path(rapidocr.__file__).with_name("models")  # Its default models, which come with it.
    paths = {f"{part}.model_path": str(next(folder.glob(f"*_{part.lower()}_*.onnx"))) for part in ("Det", "Cls", "Rec")}
    reader, image = rapidocr.RapidOCR(params=paths | {"Global.log_level": "error"}), np.array(page)

    def job() -> tuple[Any, np.ndarray]:
        found = reader(image)
        assert len(found.txts) == len(LINES), found.txts
        return (found.txts, found.boxes.tolist()), np.array(found.scores)

    return job


def _speech(seconds: int) -> np.ndarray:
    """Syllables of a synthetic voice, with a pause in every third second."""
    rng, time = np.random.default_rng(0), np.arange(SAMPLE_RATE // 4) / SAMPLE_RATE
    syllables = []
    for number in range(4 * seconds):
        pitch = np.linspace(*rng.uniform(95, 150, 2), len(time))
        harmonics = np.arange(1, 40)[:, None]
        formants = np.linspace(*rng.uniform([300, 900, 2300], [800, 2100, 2900], (2, 3)), len(time)).T
        gains = sum(1 / (1 + ((harmonics * pitch - formant) / 70) ** 2) for formant in formants) / harmonics
        voice = (gains * np.sin(2 * np.pi * harmonics * np.cumsum(pitch) / SAMPLE_RATE)).sum(0)
        syllables.append(voice * np.sin(4 * np.pi * time) * (number % 12 < 8) + rng.normal(0, 0.001, len(time)))
    return np.concatenate(syllables).astype(np.float32)


def silero_stream() -> Job:
    import silero_vad
    import torch

    model, audio = silero_vad.load_silero_vad(onnx=True), torch.from_numpy(_speech(15))

    def job() -> tuple[Any, np.ndarray]:
        spans = silero_vad.get_speech_timestamps(audio, model)
        assert spans
        return spans, model.audio_forward(audio, SAMPLE_RATE).numpy()

    return job


def silero_sequence() -> Job:
    import silero_vad
    from silero_vad.sequence_vad import get_speech_timestamps_sequence

    model, audio = silero_vad.load_silero_vad(sequence=True), _speech(15)

    def job() -> tuple[Any, np.ndarray]:
        spans = get_speech_timestamps_sequence(audio, model)
        assert spans
        return spans, model.audio_forward(audio)

    return job


WORKLOADS = {
    make.__name__.replace("_", "-"): make
    for make in (fastembed_documents, fastembed_queries, rapidocr_page, silero_stream, silero_sequence)
}


def _work(pipe: Connection, workload: str, engine: str) -> None:
    start = time.perf_counter()
    if engine == "webnn":
        import webnn.onnxruntime

        webnn.onnxruntime.install()
    job = WORKLOADS[workload]()
    results = job()
    assert sys.modules["onnxruntime"].__name__.startswith(engine)
    pipe.send((time.perf_counter() - start, results))
    while pipe.recv():
        time.sleep(0.2)  # The other engine's threads spin for a while after its turn.
        job()
        start = time.perf_counter()
        job()
        pipe.send(time.perf_counter() - start)


class Worker:
    def __init__(self, workload: str, engine: str) -> None:
        spawn = multiprocessing.get_context("spawn")
        self.pipe, other_end = spawn.Pipe()
        self.process = spawn.Process(target=_work, args=(other_end, workload, engine), daemon=True)
        self.process.start()
        other_end.close()
        self.first_seconds, (self.exact, self.numbers) = self.pipe.recv()

    def turn(self) -> float:
        self.pipe.send(True)
        return self.pipe.recv()

    def stop(self) -> None:
        self.pipe.send(False)
        self.process.join()


def race(workload: str, turns: int, rows: Rows) -> bool:
    """Prints and adds a row, and says whether the results are the same."""
    theirs, cold = Worker(workload, "onnxruntime"), Worker(workload, "webnn")
    cold.stop()
    ours = Worker(workload, "webnn")
    before, after = map(statistics.median, zip(*((theirs.turn(), ours.turn()) for _ in range(turns))))
    theirs.stop()
    ours.stop()
    error = np.abs(ours.numbers - theirs.numbers).max() if ours.exact == theirs.exact else np.inf
    times = f"{before * 1e3:.1f} | {after * 1e3:.1f} | {before / after:.2f}"
    first = f"{theirs.first_seconds:.1f} | {cold.first_seconds:.1f}, {ours.first_seconds:.1f}"
    print(f"| {workload} | {times} | {error:.0e} | {first} |", flush=True)
    starts = {"cold_start_s": cold.first_seconds, "warm_start_s": ours.first_seconds}
    rows[workload] = {
        "ort": {"ms": 1000 * before, "warm_start_s": theirs.first_seconds},
        "webnn": {"ms": 1000 * after, "error": float(error), **starts},
    }
    return bool(error < TOLERANCE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"default: {', '.join(WORKLOADS)}")
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure to this file")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - WORKLOADS.keys():
        parser.error(f"there is no workload named {', '.join(unknown)}")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    print("| Workload | ONNX Runtime, ms | webnn, ms | Speed-up | Largest difference | First result, s | On webnn |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    different, rows = [], {}
    for workload in arguments.workloads or WORKLOADS:
        with tempfile.TemporaryDirectory() as os.environ["WEBNN_CACHE"]:
            different += [] if race(workload, arguments.turns, rows) else [workload]
    if arguments.json:
        record(arguments.json, rows, threads=None, turns=arguments.turns)
    if different:
        sys.exit(f"The results differ for {', '.join(different)}.")


if __name__ == "__main__":
    main()
