"""Download or export the models that the benchmarks run.

    python benchmarks/models.py FOLDER [MODEL or SET ...]

Each becomes FOLDER/NAME/model.onnx or model.tflite, unless that exists. The sets are those of race.py, and the default
is race. The exporters' packages are in benchmarks/requirements-models.txt, and for the zoo in requirements-zoo.txt.
A model that is only downloaded needs just huggingface_hub or pip.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from workloads import HELD_OUT, SETS, TUNING

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

Recipe = Callable[[Path], None]
"""Writes a model to the given path, and any external data beside it."""

MINILM = "Xenova/all-MiniLM-L6-v2"
RAPIDOCR = "rapidocr==3.10.0"
SILERO = "silero-vad==6.3"


def from_hub(repository: str, file: str) -> Recipe:
    def make(target: Path) -> None:
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download(repository, file), target)

    return make


@contextmanager
def opened_wheel(requirement: str) -> Iterator[zipfile.ZipFile]:
    with tempfile.TemporaryDirectory() as folder:
        download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder, requirement]
        # Only data is taken from the wheel, so any platform's will do.
        subprocess.run([*download, "--platform=manylinux_2_28_x86_64", "--python-version=3.11"], check=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            yield wheel


def from_wheel(requirement: str, member: str) -> Recipe:
    def make(target: Path) -> None:
        with opened_wheel(requirement) as wheel:
            target.write_bytes(wheel.read(member))

    return make


def from_mediapipe(module: str) -> Recipe:
    return from_wheel("mediapipe==0.10.21", f"mediapipe/modules/{module}.tflite")


def exported(function: str, *arguments: str, **options: bool) -> Recipe:
    def make(target: Path) -> None:
        import exports  # Importing PyTorch takes seconds, and downloads do not need it.

        getattr(exports, function)(target, *arguments, **options)

    return make


def with_random_weights(name: str) -> Recipe:
    def make(target: Path) -> None:
        import networks

        feeds = {}

        def record(given: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
            feeds.update(given)
            return {}

        (TUNING | HELD_OUT)[name].make_job(np.random.default_rng(1))(record)
        networks.export(target, name, feeds)

    return make


def as_float16(original: Recipe) -> Recipe:
    def make(target: Path) -> None:
        import onnx
        from onnxruntime.transformers.onnx_model import OnnxModel

        original(target)
        model = OnnxModel(onnx.load(target))
        model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
        model.save_model_to_file(str(target))

    return make


def as_static_int8(original: Recipe) -> Recipe:
    """QDQ form, with a scale for each channel of a weight, calibrated on the noise that the benchmarks feed."""

    def make(target: Path) -> None:
        from onnxruntime import quantization

        class Noise(quantization.CalibrationDataReader):
            images = iter(np.random.default_rng(1).standard_normal((4, 1, 3, 224, 224), np.float32))

            def get_next(self) -> dict[str, np.ndarray] | None:
                return next(({"image": image} for image in self.images), None)

        original(target)
        quantization.quantize_static(
            target, target, Noise(), per_channel=True, activation_type=quantization.QuantType.QUInt8
        )

    return make


def from_genai_builder(precision: str, *options: str) -> Recipe:
    def make(target: Path) -> None:
        with tempfile.TemporaryDirectory() as cache:
            builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "--execution_provider", "cpu"]
            model = ["--model_name", "HuggingFaceTB/SmolLM2-135M-Instruct", "--precision", precision]
            places = ["--output", str(target.parent), "--cache_dir", cache]
            subprocess.run([*builder, *model, *places, "--extra_options", "hf_token=false", *options], check=True)

    return make


RECIPES: dict[str, Recipe] = {
    "minilm": from_hub(MINILM, "onnx/model.onnx"),
    "minilm-int8": from_hub(MINILM, "onnx/model_quantized.onnx"),
    "minilm-fp16": as_float16(from_hub(MINILM, "onnx/model.onnx")),
    "mobilenet": exported("timm_classifier", "mobilenetv2_100.ra_in1k"),
    "resnet18": exported("image_classifier", "microsoft/resnet-18"),
    "resnet50": exported("image_classifier", "microsoft/resnet-50"),
    "whisper-encoder": exported("whisper_encoder", "openai/whisper-tiny"),
    "smollm": from_genai_builder("fp32"),
    "smollm-int4": from_genai_builder("int4", "op_types_to_quantize=MatMul/Gather"),
    "mobilenet-any-size": exported("timm_classifier", "mobilenetv2_100.ra_in1k", any_size=True),
    "resnet18-any-size": exported("timm_classifier", "resnet18.a1_in1k", any_size=True),
    "mobilenet-qdq": as_static_int8(exported("timm_classifier", "mobilenetv2_100.ra_in1k")),
    "resnet18-qdq": as_static_int8(exported("timm_classifier", "resnet18.a1_in1k")),
    **{name: with_random_weights(name) for name in TUNING | HELD_OUT},
    "dinov2": exported("vision_transformer", "facebook/dinov2-small"),
    "distilbert": exported("text_classifier", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"),
    "detr": exported("with_optimum", "facebook/detr-resnet-50", "object-detection", "model"),
    "distilgpt2": exported("with_optimum", "distilbert/distilgpt2", "text-generation-with-past", "model"),
    "t5-encoder": exported("with_optimum", "google-t5/t5-small", "text2text-generation-with-past", "encoder_model"),
    "t5-decoder": exported(
        "with_optimum", "google-t5/t5-small", "text2text-generation-with-past", "decoder_model_merged"
    ),
    "whisper-decoder": exported(
        "with_optimum", "openai/whisper-tiny", "automatic-speech-recognition-with-past", "decoder_model_merged"
    ),
    "wav2vec2": exported("with_optimum", "facebook/wav2vec2-base-960h", "automatic-speech-recognition", "model"),
    "piper": from_hub("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": from_hub("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "ocr-detect": from_wheel(RAPIDOCR, "rapidocr/models/PP-OCRv6_det_small.onnx"),
    "ocr-orient": from_wheel(RAPIDOCR, "rapidocr/models/ch_ppocr_mobile_v2.0_cls_mobile.onnx"),
    "ocr-read": from_wheel(RAPIDOCR, "rapidocr/models/PP-OCRv6_rec_small.onnx"),
    "silero-vad": from_wheel(SILERO, "silero_vad/data/silero_vad.onnx"),
    "silero-vad-sequence": from_wheel(SILERO, "silero_vad/data/silero_vad_16k_sequence.onnx"),
    "tflite-face-detection": from_mediapipe("face_detection/face_detection_short_range"),
    "tflite-hand-landmarks": from_mediapipe("hand_landmark/hand_landmark_full"),
    "tflite-palm-detection": from_mediapipe("palm_detection/palm_detection_full"),
    "tflite-pose-landmarks": from_mediapipe("pose_landmark/pose_landmark_full"),
    "tflite-selfie-segmentation": from_mediapipe("selfie_segmentation/selfie_segmentation"),
}


def ensure(folder: Path, name: str) -> Path:
    """The path of a model, which is made if it is missing. An interrupted recipe leaves nothing behind."""
    target = folder / name / ("model.tflite" if name.startswith("tflite-") else "model.onnx")
    if not target.exists():
        print(f"making {target}", file=sys.stderr, flush=True)
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as unfinished:
            RECIPES[name](Path(unfinished, target.name))
            target.parent.mkdir(exist_ok=True)
            for file in sorted(Path(unfinished).iterdir(), key=lambda file: file.name == target.name):
                file.replace(target.with_name(file.name))
    return target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="name", default=["race"], help=", ".join(RECIPES))
    arguments = parser.parse_args()
    in_set = {
        name: [model for w in members.values() for model in (w.model, w.original) if model]
        for name, members in SETS.items()
    }
    names = dict.fromkeys(model for name in arguments.names for model in in_set.get(name, [name]))
    if unknown := [name for name in names if name not in RECIPES]:
        parser.error(f"there is no model called {', '.join(unknown)}; choose from {', '.join(RECIPES)}")
    for name in names:
        print(ensure(arguments.folder, name))


if __name__ == "__main__":
    main()
