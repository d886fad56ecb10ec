"""Write real text, photographs and speech as the inputs of the models that quantized.py measures.

    python benchmarks/real_inputs.py FOLDER [--speech FOLDER]

Each model gets FOLDER/NAME/seen/*.npz to calibrate on, and FOLDER/NAME/unseen/*.npz from other sources. The text is
Python's manual and licence, the photographs come from scikit-image's wheel, and the speech from Debian's package
pocketsphinx-testdata. It needs the packages of benchmarks/requirements-models.txt.
"""

import argparse
import re
import sysconfig
import wave
from collections.abc import Iterable, Iterator
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import transformers
from engines import Arrays
from models import MINILM, opened_wheel
from PIL import Image

SEEN_PHOTOGRAPHS = "astronaut.png coffee.png rocket.jpg ihc.png grass.png coins.png brick.png hubble_deep_field.jpg"
UNSEEN_PHOTOGRAPHS = "chelsea.png motorcycle_left.png camera.png gravel.png clock_motion.png"
IMAGENET_MEAN, IMAGENET_DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
TOKENS = 128


def paragraphs(text: str, count: int) -> list[str]:
    prose = [" ".join(part.split()) for part in dict.fromkeys(text.split("\n\n"))]
    prose = [part for part in prose if len(part) > 100 and len(re.findall("[a-z ]", part)) > 0.85 * len(part)]
    return prose[:: max(len(prose) // count, 1)][:count]


def tokenized(texts: Iterable[str], names: list[str]) -> Iterator[Arrays]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)  # DistilBERT has the same vocabulary.
    for text in texts:
        tokens = tokenizer(text, truncation=True, max_length=TOKENS, return_token_type_ids=True, return_tensors="np")
        yield {name: tokens[name].astype(np.int64) for name in names}


def crops(photographs: str) -> list[Arrays]:
    """Four of each photograph, with a side of half its height or more."""
    rng, feeds = np.random.default_rng(1), []
    with opened_wheel("scikit-image==0.26.0") as wheel:
        for name in photographs.split():
            image = Image.open(wheel.open(f"skimage/data/{name}")).convert("RGB")
            for _ in range(4):
                side = int(min(image.size) * rng.uniform(0.5, 1))
                left, top = (int(rng.integers(size - side + 1)) for size in image.size)
                pixels = np.float32(image.resize((224, 224), box=(left, top, left + side, top + side))) / 255
                feeds.append({"image": ((pixels - IMAGENET_MEAN) / IMAGENET_DEVIATION).transpose(2, 0, 1)[None].copy()})
    return feeds


def spectrograms(recordings: Iterable[Path]) -> Iterator[Arrays]:
    extractor = transformers.WhisperFeatureExtractor()
    for path in recordings:
        if path.suffix == ".raw":
            sound = path.read_bytes()
        else:
            with wave.open(str(path)) as file:
                sound = file.readframes(file.getnframes())
        audio = np.frombuffer(sound, "<i2") / np.float32(2**15)
        yield {"mel": extractor(audio, sampling_rate=16000, return_tensors="np").input_features}


def save(folder: Path, samples: Iterable[Arrays]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number, feeds in enumerate(samples):
        np.savez(folder / f"{number:02}.npz", **feeds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--speech", type=Path, default=Path("/usr/share/pocketsphinx/test/data"))
    arguments = parser.parse_args()
    folder, speech = arguments.folder, arguments.speech
    licence = Path(sysconfig.get_path("stdlib"), "LICENSE.txt").read_text("utf-8")
    texts = paragraphs("\n\n".join(topics.values()), 32), paragraphs(licence, 24)
    images = crops(SEEN_PHOTOGRAPHS), crops(UNSEEN_PHOTOGRAPHS)
    recordings = [*sorted(speech.glob("librivox/*.wav")), *sorted(speech.glob("cards/*.wav"))[:3]], speech.glob("*.raw")
    for part, text, image, recording in zip(("seen", "unseen"), texts, images, recordings):
        save(folder / "minilm" / part, tokenized(text, ["input_ids", "attention_mask", "token_type_ids"]))
        save(folder / "distilbert" / part, tokenized(text, ["input_ids", "attention_mask"]))
        save(folder / "resnet18" / part, image)
        save(folder / "mobilenet" / part, image)
        save(folder / "whisper-encoder" / part, spectrograms(recording))


if __name__ == "__main__":
    main()
