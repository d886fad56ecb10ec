"""Work for libraries that depend on ONNX Runtime, which benchmarks/libraries.py times and tests/clients checks.

Each workload imports its library, loads its models, and gives a job. Models that must be made first are read from the
folder that `WEBNN_CLIENT_MODELS` names; benchmarks/client_models.py makes them.
"""

import gc
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

# None of these libraries may report home or install anything. Numba would compile a part of rembg that is not used.
os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "NUMBA_DISABLE_JIT": "1"}
os.environ |= {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "YOLO_VERBOSE": "0"}

MODELS = Path(os.environ.get("WEBNN_CLIENT_MODELS", "models/clients")).absolute()
os.environ |= {"YOLO_CONFIG_DIR": str(MODELS), "U2NET_HOME": str(MODELS)}
TOLERANCE = 1e-3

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


def faster_whisper_vad() -> Job:
    """Finding the speech is all that this library gives to ONNX Runtime."""
    from faster_whisper import vad

    audio = _speech(16)

    def job() -> tuple[Any, np.ndarray]:
        spans = vad.get_speech_timestamps(audio, min_silence_duration_ms=300)
        assert spans
        return spans, vad.get_vad_model()(audio)

    return job


def optimum_encoder() -> Job:
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    model = ORTModelForFeatureExtraction.from_pretrained(MODELS / "minilm")
    tokens = AutoTokenizer.from_pretrained(MODELS / "minilm")(LINES, padding=True, return_tensors="pt")

    def job() -> tuple[Any, np.ndarray]:
        states = model(**tokens).last_hidden_state.numpy()
        return states.shape, states

    return job


def _generation(kind: Any, name: str, prompt: str, use_io_binding: bool = False, **settings: Any) -> Job:
    from transformers import AutoTokenizer

    model = kind.from_pretrained(MODELS / name, use_io_binding=use_io_binding)
    tokens = AutoTokenizer.from_pretrained(MODELS / name)(prompt, return_tensors="pt")

    def job() -> tuple[Any, np.ndarray]:
        made = model.generate(**tokens, max_new_tokens=16, return_dict_in_generate=True, output_logits=True, **settings)
        return made.sequences.tolist(), np.array([logits.softmax(-1).numpy() for logits in made.logits])

    return job


def optimum_beams() -> Job:
    from optimum.onnxruntime import ORTModelForSeq2SeqLM

    return _generation(ORTModelForSeq2SeqLM, "t5", f"translate English to German: {LINES[0]}", num_beams=4)


def optimum_causal() -> Job:
    from optimum.onnxruntime import ORTModelForCausalLM

    return _generation(ORTModelForCausalLM, "gpt2", LINES[3], use_io_binding=True, pad_token_id=0)


def sentence_transformers_embed() -> Job:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(MODELS / "minilm"), backend="onnx", device="cpu")

    def job() -> tuple[Any, np.ndarray]:
        vectors = model.encode(LINES * 4)
        return vectors.shape, vectors

    return job


def sentence_transformers_rerank() -> Job:
    from sentence_transformers import CrossEncoder

    model = CrossEncoder(str(MODELS / "reranker"), backend="onnx", device="cpu")

    def job() -> tuple[Any, np.ndarray]:
        ranked = model.rank("When do I get my money back?", LINES)
        return [entry["corpus_id"] for entry in ranked], np.array([entry["score"] for entry in ranked])

    return job


def photograph() -> np.ndarray:
    import skimage.data

    return skimage.data.astronaut()


def insightface_faces() -> Job:
    from insightface.app import FaceAnalysis

    analysis, image = FaceAnalysis(str(MODELS / "faces")), photograph()
    analysis.prepare(ctx_id=-1, det_size=(640, 640))

    def job() -> tuple[Any, np.ndarray]:
        faces = analysis.get(image, max_num=2)
        assert faces
        facts = [[face.det_score, *face.bbox / len(image), *face.normed_embedding] for face in faces]
        return len(faces), np.array(facts)

    return job


def ultralytics_detect() -> Job:
    from ultralytics import YOLO

    model, image = YOLO(MODELS / "yolo" / "model.onnx", task="detect"), photograph()

    def job() -> tuple[Any, np.ndarray]:
        boxes = model.predict(image, conf=0.001, max_det=5, device="cpu")[0].boxes.numpy()
        assert len(boxes)
        return boxes.cls.tolist(), np.column_stack([boxes.xyxyn, boxes.conf])

    return job


def rembg_mask() -> Job:
    import rembg

    session, image = rembg.new_session("u2net_custom", model_path=str(MODELS / "u2netp" / "model.onnx")), photograph()

    def job() -> tuple[Any, np.ndarray]:
        mask = rembg.remove(image, session=session, only_mask=True)
        # The library rounds to bytes, so a pixel may fall either way. Means of small squares show more.
        return mask.shape, mask.reshape(32, 16, 32, 16).mean((1, 3)) / 255

    return job


def piper_speech() -> Job:
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(MODELS / "piper" / "model.onnx")
    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0, normalize_audio=False)

    def job() -> tuple[Any, np.ndarray]:
        audio = np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(LINES[0], without_noise)])
        return audio.shape, audio

    return job


WORKLOADS = {
    make.__name__.replace("_", "-"): make
    for make in (
        fastembed_documents,
        fastembed_queries,
        faster_whisper_vad,
        insightface_faces,
        optimum_encoder,
        optimum_beams,
        optimum_causal,
        piper_speech,
        rapidocr_page,
        rembg_mask,
        sentence_transformers_embed,
        sentence_transformers_rerank,
        silero_stream,
        silero_sequence,
        ultralytics_detect,
    )
}


def start(workload: str, engine: str) -> tuple[Job, tuple[Any, np.ndarray]]:
    """The job and its first results, on "onnxruntime" or on "webnn", which must hand no model over."""
    if engine == "webnn":
        import webnn.onnxruntime

        webnn.onnxruntime.install()
    job = WORKLOADS[workload]()
    results, ort = job(), sys.modules["onnxruntime"]
    assert ort.__name__.startswith(engine)
    if engine == "webnn":
        sessions = [item for item in gc.get_objects() if issubclass(type(item), ort.InferenceSession)]
        assert sessions and all(session.model for session in sessions), "a model was handed over"
    return job, results
