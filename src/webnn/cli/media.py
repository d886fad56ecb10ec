"""Images and sound as inputs. The input's own type decides their layout, and a note says what was done."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from webnn.backends.optional import import_optional
from webnn.cli.reporting import note, printable
from webnn.errors import OperationError
from webnn.ir import Array, TensorType
from webnn.ir.types import int16, uint8

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".bmp")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True)
class Normalization:
    """For pixels that run from 0 to 1: one number for all channels, or one for each."""

    mean: Sequence[float] = (0,)
    std: Sequence[float] = (1,)


def read_image(path: Path, wanted: TensorType, normalization: Normalization) -> Array:
    pillow, transforms = (
        import_optional(f"PIL.{name}", "reading an image", "pillow") for name in ("Image", "ImageOps")
    )
    channels, height, width, is_planar = _image_layout(path, wanted)
    try:
        with pillow.open(path) as file:
            image = transforms.exif_transpose(file)
            if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to 8 bits, not scale it.
                image = pillow.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
            alpha = np.asarray(image.convert("RGBA"))[..., 3] if image.has_transparency_data else 255
            image = image.convert(_MODES[channels])
    except FileNotFoundError:
        raise
    except (OSError, SyntaxError, pillow.DecompressionBombError) as error:
        raise OperationError(f"the image {path} could not be read: {error}") from None
    steps = [image.mode]
    if channels < 4 and np.min(alpha) < 255:
        if np.ptp(alpha) and not np.ptp(np.asarray(image), axis=(0, 1)).any():
            raise TypeError(f"{path} has one colour, and shows only by its transparency; save it with a background")
        steps.append("without its transparency, so the colours hidden behind that show")
    if (size := (width or image.width, height or image.height)) != image.size:
        steps.append(f"resized from {image.width}x{image.height} to {size[0]}x{size[1]}")
        image = image.resize(size, pillow.Resampling.BILINEAR)
    pixels = np.atleast_3d(np.asarray(image))
    if wanted.dtype.is_float:
        pixels = _normalized(pixels / 255, normalization)
        steps.append("from 0 to 1; see --mean and --std" if normalization == Normalization() else "normalised")
    elif wanted.dtype is not uint8 or normalization != Normalization():
        raise TypeError(f"{path} cannot feed {wanted}: pixels are uint8 as they are, or floats that may be normalised")
    note(f"Read {printable(path)} as {', '.join(steps)}.")
    pixels = np.moveaxis(pixels, 2, 0) if is_planar else pixels
    return np.array(pixels, wanted.dtype.numpy, ndmin=wanted.rank)


def _image_layout(path: Path, wanted: TensorType) -> tuple[int, int | None, int | None, bool]:
    """The channels, the height and width where they are fixed, and whether the channels come first."""
    if wanted.rank in (3, 4):
        first, middle, last = (size if isinstance(size, int) else None for size in wanted.shape[-3:])
        if first in _MODES and last not in _MODES:
            return first, middle, last, True
        if last in _MODES and first not in _MODES:
            return last, first, middle, False
    advice = "exactly one of its first and last image axes must have the size 1, 3 or 4; --dim pins a named one"
    raise TypeError(f"cannot tell how {path} fits {wanted}: {advice}")


def _normalized(pixels: Array, normalization: Normalization) -> Array:
    for option, numbers in vars(normalization).items():
        if len(numbers) not in (1, pixels.shape[2]):
            raise TypeError(f"--{option} has {len(numbers)} numbers, but the image has {pixels.shape[2]} channels")
    if not all(normalization.std):
        raise TypeError("--std cannot be 0")
    return np.asarray((pixels - normalization.mean) / normalization.std)


def read_sound(path: Path, wanted: TensorType) -> Array:
    """One channel, along the last axis that is not 1. A model's file does not say what rate it needs."""
    soundfile = import_optional("soundfile", "reading sound")
    axes = [axis for axis, size in enumerate(wanted.shape) if size != 1]
    has_features = any(isinstance(wanted.shape[axis], int) for axis in axes) and len(axes) > 1 and axes[-2] > 0
    if not axes or has_features or not (wanted.dtype.is_float or wanted.dtype is int16):
        raise TypeError(f"{path} cannot feed {wanted}: sound is one axis of floats or int16, and not a spectrogram")
    try:
        with path.open("rb") as file:
            frames, rate = soundfile.read(file, always_2d=True)
    except soundfile.LibsndfileError as error:
        raise OperationError(f"the sound {path} could not be read: {error.error_string}") from None
    samples = frames.mean(axis=1)
    if wanted.dtype is int16:
        samples = np.rint(samples * 2**15).clip(*int16.limits)
    mixed = f", the mean of {frames.shape[1]} channels" if frames.shape[1] > 1 else ""
    note(f"Read {printable(path)} as {len(samples):,} samples at {rate:,} Hz{mixed}; it is not resampled.")
    shape = [len(samples) if axis == axes[-1] else 1 for axis in range(wanted.rank)]
    return np.asarray(samples, wanted.dtype.numpy).reshape(shape)
