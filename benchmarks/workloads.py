"""What the benchmarks time. A job is one thing that a user waits for, such as an embedding or a generated reply."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
from engines import Arrays, Run
from numpy.random import Generator

Job = Callable[[Run], Iterable[np.ndarray]]
"""Calls a model, and returns the arrays that engines are compared on."""


@dataclass(frozen=True)
class Workload:
    model: str
    make_job: Callable[[Generator], Job]
    """Draws fresh inputs, outside the timed part."""
    original: str | None = None
    """For a quantised model, the float model that it stands for."""
    lead_in: Callable[[Generator], Arrays] | None = None
    """For a stream, in which the engine keeps the caches: the feeds of an untimed run before each job."""

    def begin(self, run: Run, rng: Generator) -> None:
        if self.lead_in:
            run(self.lead_in(rng))


def noise(rng: Generator, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def calls(*feeds: Arrays) -> Job:
    def job(run: Run) -> Iterable[np.ndarray]:
        for feed in feeds:
            outputs = run(feed)
        return outputs.values()

    return job


def one_input(name: str, shapes: Iterable[tuple[int, ...]], rng: Generator) -> Job:
    return calls(*({name: noise(rng, *shape)} for shape in shapes))


def on_noise(model: str, name: str, *shapes: tuple[int, ...], original: str | None = None) -> Workload:
    return Workload(model, partial(one_input, name, shapes), original)


def encode(batch: int, lengths: Iterable[int], segments: bool, rng: Generator) -> Job:
    def feed(ids: np.ndarray) -> Arrays:
        segment_ids = {"token_type_ids": np.zeros_like(ids)} if segments else {}
        return {"input_ids": ids, "attention_mask": np.ones_like(ids), **segment_ids}

    return calls(*(feed(rng.integers(1000, 30000, (batch, length))) for length in lengths))


def on_text(model: str, batch: int, *lengths: int, segments: bool = True, original: str | None = None) -> Workload:
    return Workload(model, partial(encode, batch, lengths, segments), original)


def empty_cache(layers: int, heads: int, batch: int = 1, parts: Iterable[str] = ("",)) -> Arrays:
    names = (f"{layer}.{part}{kind}" for layer in range(layers) for part in parts for kind in ("key", "value"))
    return {f"past_key_values.{name}": np.zeros((batch, heads, 0, 64), np.float32) for name in names}


def cache_from(outputs: Arrays, presents: dict[str, str]) -> Arrays:
    return {past: outputs[present] for past, present in presents.items()}


def presents_of(cache: Arrays) -> dict[str, str]:
    return {past: past.replace("past_key_values", "present") for past in cache}


def generate(
    prompt: int,
    steps: int,
    rng: Generator,
    *,
    batch: int = 1,
    layers: int = 30,
    heads: int = 3,
    positions: bool = False,
) -> Job:
    """Reads a prompt, then takes one token a step and feeds the key/value cache back."""
    tokens = rng.integers(100, 40000, (batch, prompt + steps))
    spans = [(0, prompt), *((start, start + 1) for start in range(prompt, prompt + steps))]

    def job(run: Run) -> Iterable[np.ndarray]:
        cache = empty_cache(layers, heads, batch)
        presents = presents_of(cache)
        for start, end in spans:
            feed = {"input_ids": tokens[:, start:end], "attention_mask": np.ones((batch, end), np.int64), **cache}
            if positions:
                feed["position_ids"] = np.tile(np.arange(start, end), (batch, 1))
            outputs = run(feed)
            cache = cache_from(outputs, presents)
        return [outputs["logits"][:, -1]]

    return job


def step_after(context: int, rng: Generator) -> Arrays:
    return {"input_ids": rng.integers(100, 40000, (1, 1)), "attention_mask": np.ones((1, context + 1), np.int64)}


def fill_cache(context: int, rng: Generator) -> Arrays:
    """The step that leaves SmolLM2 with `context` tokens behind it."""
    return step_after(context - 1, rng) | dict.fromkeys(empty_cache(30, 3), noise(rng, 1, 3, context - 1, 64))


def go_on(context: int, steps: int, rng: Generator) -> Job:
    return calls(*(step_after(context + step, rng) for step in range(steps)))


def decode(source: int, steps: int, rng: Generator, *, layers: int, heads: int, masked: bool) -> Job:
    """Steps a merged decoder, whose first step takes the branch that also projects the encoder's output."""
    tokens = rng.integers(100, 30000, (1, steps))
    encoded = {"encoder_hidden_states": noise(rng, 1, source, 64 * heads) / 4}
    if masked:
        encoded["encoder_attention_mask"] = np.ones((1, source), np.int64)

    def job(run: Run) -> Iterable[np.ndarray]:
        cache = empty_cache(layers, heads, parts=("decoder.", "encoder."))
        presents = presents_of(cache)
        for step in range(steps):
            feed = {"input_ids": tokens[:, step : step + 1], "use_cache_branch": np.array([step > 0])}
            outputs = run(feed | encoded | cache)
            cache |= cache_from(outputs, presents)
            presents = {past: present for past, present in presents.items() if "decoder" in past}
        return [outputs["logits"]]

    return job


def detect_objects(rng: Generator) -> Job:
    return calls({"pixel_values": noise(rng, 1, 3, 320, 416)})


def speak_with_piper(rng: Generator) -> Job:
    without_noise = np.array([0, 1, 0], np.float32)
    return calls({"input": rng.integers(3, 60, (1, 40)), "input_lengths": np.array([40]), "scales": without_noise})


def speak_with_kokoro(rng: Generator) -> Job:
    ids = np.pad(rng.integers(43, 69, (1, 8)), [(0, 0), (1, 1)])
    return calls({"input_ids": ids, "style": noise(rng, 1, 256) / 8, "speed": np.ones(1, np.float32)})


def detect_speech(rng: Generator) -> Job:
    """A second of sound, 32 ms a call, with the recurrent state fed back."""
    chunks = noise(rng, 31, 1, 576) / 8

    def job(run: Run) -> Iterable[np.ndarray]:
        state = np.zeros((2, 1, 128), np.float32)
        for chunk in chunks:
            probability, state = run({"input": chunk, "state": state, "sr": np.array(16000)}).values()
        return probability, state

    return job


def detect_speech_at_once(rng: Generator) -> Job:
    state = np.zeros((1, 1, 128), np.float32)
    return calls({"input": noise(rng, 310, 576) / 8, "h": state, "c": state})


def read_tokens(batch: int, length: int, rng: Generator) -> Job:
    ids = rng.integers(3, VOCABULARY, (batch, length))
    return calls({"input_ids": ids, "attention_mask": np.ones_like(ids)})


def recommend(rng: Generator) -> Job:
    return calls({"counts": noise(rng, 256, 13), "categories": rng.integers(0, VOCABULARY, (256, 26))})


def noisy(name: str, *shape: int) -> Callable[[Generator], Job]:
    return partial(one_input, name, [shape])


def of_their_own_models(jobs: dict[str, Callable[[Generator], Job]]) -> dict[str, Workload]:
    return {name: Workload(name, make_job) for name, make_job in jobs.items()}


IMAGE = (1, 3, 224, 224)
VOCABULARY = 8192
"""Of the networks with random weights. It keeps their files small."""

RACE = {
    "minilm-16": on_text("minilm", 1, 16),
    "minilm-128": on_text("minilm", 1, 128),
    "minilm-batch": on_text("minilm", 16, 64),
    "minilm-mixed": on_text("minilm", 1, *range(3, 63, 3)),
    "minilm-int8-128": on_text("minilm-int8", 1, 128, original="minilm"),
    "minilm-fp16-16": on_text("minilm-fp16", 1, 16),
    "mobilenet": on_noise("mobilenet", "image", IMAGE),
    "resnet18": on_noise("resnet18", "image", IMAGE),
    "resnet50": on_noise("resnet50", "image", IMAGE),
    "whisper-encoder": on_noise("whisper-encoder", "mel", (1, 80, 3000)),
    "smollm-decode": Workload("smollm", partial(generate, 8, 32)),
    "smollm-int4-decode": Workload("smollm-int4", partial(generate, 8, 64), "smollm"),
    "smollm-int4-prompt": Workload("smollm-int4", partial(generate, 256, 0), "smollm"),
}

TUNING = of_their_own_models(
    {
        "convnext": noisy("image", *IMAGE),
        "efficientnet": noisy("image", *IMAGE),
        "vit": noisy("image", *IMAGE),
        "detector": noisy("image", 1, 3, 640, 640),
        "unet": noisy("image", 1, 3, 192, 192),
        "distilbert-classifier": partial(read_tokens, 2, 64),
        "gpt2-prompt": partial(read_tokens, 1, 128),
        "wav2vec2-encoder": noisy("sound", 1, 24000),
        "bilstm": noisy("features", 1, 200, 128),
        "hifigan": noisy("mel", 1, 64, 80),
    }
)

HELD_OUT = of_their_own_models(
    {
        "regnet": noisy("image", *IMAGE),
        "densenet": noisy("image", *IMAGE),
        "swin": noisy("image", *IMAGE),
        "mobilevit": noisy("image", 1, 3, 256, 256),
        "edsr": noisy("image", 1, 3, 64, 80),
        "deberta": partial(read_tokens, 1, 128),
        "t5-small-encoder": partial(read_tokens, 2, 100),
        "clip-text": partial(read_tokens, 2, 77),
        "conformer": noisy("features", 1, 250, 160),
        "gru": noisy("features", 4, 100, 80),
        "recommender": recommend,
    }
)
"""Never profile these to tune the compiler: they stand for the models that it has not seen."""

SIZES = {
    "minilm-1x5": on_text("minilm", 1, 5),
    "minilm-3x37": on_text("minilm", 3, 37),
    "minilm-1x301": on_text("minilm", 1, 301),
    "minilm-41x11": on_text("minilm", 41, 11),
    "minilm-int8-5x23": on_text("minilm-int8", 5, 23, original="minilm"),
    "minilm-fp16-2x77": on_text("minilm-fp16", 2, 77),
    "mobilenet-1x97x131": on_noise("mobilenet-any-size", "image", (1, 3, 97, 131)),
    "mobilenet-3x300x300": on_noise("mobilenet-any-size", "image", (3, 3, 300, 300)),
    "resnet18-5x64x64": on_noise("resnet18-any-size", "image", (5, 3, 64, 64)),
    "resnet18-1x333x500": on_noise("resnet18-any-size", "image", (1, 3, 333, 500)),
    "smollm-prompt-45": Workload("smollm", partial(generate, 45, 0)),
    "smollm-int4-3x8-steps": Workload("smollm-int4", partial(generate, 1, 8, batch=3), "smollm"),
    "smollm-int4-prompt-611": Workload("smollm-int4", partial(generate, 611, 4), "smollm"),
}

ZOO = {
    "dinov2": on_noise("dinov2", "image", IMAGE),
    "distilbert": on_text("distilbert", 2, 48, segments=False),
    "detr": Workload("detr", detect_objects),
    "distilgpt2": Workload("distilgpt2", partial(generate, 12, 8, layers=6, heads=12, positions=True)),
    "t5-encoder": on_text("t5-encoder", 1, 50, segments=False),
    "t5-decoder": Workload("t5-decoder", partial(decode, 50, 12, layers=6, heads=8, masked=True)),
    "whisper-decoder": Workload("whisper-decoder", partial(decode, 1500, 12, layers=4, heads=6, masked=False)),
    "wav2vec2": on_noise("wav2vec2", "input_values", (1, 24000)),
    "piper": Workload("piper", speak_with_piper),
    "kokoro": Workload("kokoro", speak_with_kokoro),
    "ocr-detect": on_noise("ocr-detect", "x", (1, 3, 320, 480)),
    "ocr-orient": on_noise("ocr-orient", "x", (6, 3, 48, 192)),
    "ocr-read": on_noise("ocr-read", "x", (2, 3, 48, 320)),
    "silero-vad": Workload("silero-vad", detect_speech),
    "silero-vad-sequence": Workload("silero-vad-sequence", detect_speech_at_once),
    "mobilenet-qdq": on_noise("mobilenet-qdq", "image", IMAGE, original="mobilenet"),
    "resnet18-qdq": on_noise("resnet18-qdq", "image", IMAGE, original="resnet18-any-size"),
}

TFLITE = {
    "face-detection": on_noise("tflite-face-detection", "input", (1, 128, 128, 3)),
    "hand-landmarks": on_noise("tflite-hand-landmarks", "input_1", (1, 224, 224, 3)),
    "palm-detection": on_noise("tflite-palm-detection", "input_1", (1, 192, 192, 3)),
    "pose-landmarks": on_noise("tflite-pose-landmarks", "input_1", (1, 256, 256, 3)),
    "selfie-segmentation": on_noise("tflite-selfie-segmentation", "input_1", (1, 256, 256, 3)),
}

LONG = {
    "smollm-2048": Workload("smollm", partial(go_on, 2048, 32), lead_in=partial(fill_cache, 2048)),
    "smollm-int4-2048": Workload("smollm-int4", partial(go_on, 2048, 32), "smollm", partial(fill_cache, 2048)),
}

SETS = {
    "race": RACE,
    "tuning": TUNING,
    "held-out": HELD_OUT,
    "sizes": SIZES,
    "long": LONG,
    "zoo": ZOO,
    "tflite": TFLITE,
}
