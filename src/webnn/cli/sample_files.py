"""Finds the samples in the folders and files that `--input` names. A sample is the inputs of one run."""

import io
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from webnn.api.graph import without
from webnn.api.model import Model
from webnn.cli import tensor_files
from webnn.cli.media import Normalization
from webnn.cli.reporting import note, printable
from webnn.quantization.samples import Sample, naming, needed_inputs, runnable_samples

_SYSTEM_FILES = re.compile(r"\..*|__MACOSX|Thumbs\.db|desktop\.ini", re.IGNORECASE)
_MOST_SHOWN = 3


@dataclass(frozen=True)
class SampleFiles:
    title: str
    arguments: Sequence[str]
    """As `--input` would give them for a single run."""


class _File(NamedTuple):
    path: Path
    place: str
    """Its path within the folder that was named."""
    input: str
    """The NAME= that stood before that folder, if any did."""


def paths_in(arguments: Sequence[str]) -> list[Path]:
    """Every file that `--input` arguments may name, those in folders included."""
    sources = (source for argument in arguments for source in (argument, argument.partition("=")[2]))
    found = (path for source in sources if os.path.isdir(source) for path in _walk(Path(source)))
    return [*tensor_files.paths_in(arguments), *filter(_is_readable, found)]


def find_samples(arguments: Sequence[str], model: Model) -> list[SampleFiles]:
    """JSON on the command line, and a single file with NAME= before it, go into every sample."""
    files, shared = [], []
    for argument in arguments:
        name, _, source = ("", "", argument) if os.path.exists(argument) else argument.partition("=")
        if os.path.isdir(source):
            files += _files_in(Path(source), name, model)
        elif not name and os.path.isfile(source):
            files.append(_File(Path(source), source, ""))
        elif not source and not tensor_files.is_json(argument):
            raise FileNotFoundError(f"there is no file or folder of samples at {argument}")
        else:
            shared.append(argument)
    unfed = [name for name in needed_inputs(model) if not any(each.startswith(f"{name}=") for each in shared)]
    groups: defaultdict[str, list[tuple[Path, str]]] = defaultdict(list)
    for file in files:
        key, name = _placed(file, list(model.signature.inputs), unfed)
        groups[key].append((file.path, f"{name}={file.path}" if name else str(file.path)))
    return [
        SampleFiles(" and ".join(str(path) for path, _ in group), [*(argument for _, argument in group), *shared])
        for group in groups.values()
    ] or [SampleFiles("the sample", shared)]


def read_samples(found: Sequence[SampleFiles], model: Model, normalization: Normalization) -> list[Sample]:
    samples, notes, unused = [], io.StringIO(), set[str]()
    for files in found:
        with naming(sample := Sample(files.title, {})), redirect_stderr(notes):
            sample.update(tensor_files.read_inputs(files.arguments, model, normalization))
        strange = sample.keys() - model.signature.inputs.keys()
        if strange and sample.keys() >= set(needed_inputs(model)):  # Otherwise such a name may be a misspelt one.
            unused |= strange - model.defaults.keys()
            sample = Sample(files.title, without(unused, sample))
        samples.append(sample)
    lines = list(dict.fromkeys(notes.getvalue().splitlines()))
    for line in lines[:_MOST_SHOWN]:
        note(line)
    if lines[_MOST_SHOWN:]:
        note(f"{len(lines) - _MOST_SHOWN} more such notes are not shown.")
    if unused:
        note(f"Left out {_listed(sorted(unused))}, since the model has no such input.")
    return runnable_samples(model, samples)


def _files_in(folder: Path, name: str, model: Model) -> list[_File]:
    everything = [path for path in _walk(folder) if not re.fullmatch(r"output_\d+\.pb", path.name)]
    paths = list(filter(_is_readable, everything))
    if any(path.suffix.lower() != ".json" for path in paths):  # Labels and settings often lie beside samples.
        paths = [path for path in paths if path.suffix.lower() != ".json" or _mentions_an_input(path, folder, model)]
    if not paths:
        kinds = ", ".join(tensor_files.READERS)
        raise TypeError(f"the folder {folder} holds no samples; those are files that end in {kinds}")
    if others := sorted(set(everything) - set(paths)):
        note(f"Skipped {_listed(others)}, which cannot be samples.")
    return [_File(path, path.relative_to(folder).as_posix() if name else path.as_posix(), name) for path in paths]


def _walk(folder: Path, outer: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """In the order in which people count, and through links, but never in a circle."""
    if (real := folder.resolve()) in outer:
        return
    for path in sorted(folder.iterdir(), key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), path.name)):
        if not _SYSTEM_FILES.fullmatch(path.name):
            yield from _walk(path, outer | {real}) if path.is_dir() else [path]


def _is_readable(path: Path) -> bool:
    return path.suffix.lower() in tensor_files.READERS


def _mentions_an_input(path: Path, folder: Path, model: Model) -> bool:
    names = list(model.signature.inputs)
    if _last_mention(path.relative_to(folder).as_posix(), names):
        return True
    return not tensor_files.read_tensors(str(path)).keys().isdisjoint(names)


def _placed(file: _File, names: Sequence[str], unfed: Sequence[str]) -> tuple[str, str]:
    """What the files of one sample have in common, and the input that this one feeds if it cannot say so itself."""
    stem = file.place.removesuffix(file.path.suffix)
    if file.input:
        return stem if len(unfed) > 1 else str(file.path), file.input
    if (numbered := re.fullmatch(r"input_(\d+)\.pb", file.path.name)) and int(numbered[1]) < len(names):
        return str(file.path.parent), names[int(numbered[1])]
    if len(names) == 1 or len(tensors := tensor_files.read_tensors(str(file.path))) != 1:
        return str(file.path), ""
    if len(unfed) == 1:
        return str(file.path), unfed[0] if "" in tensors else ""
    if mention := _last_mention(stem, names):
        return f"{stem[: mention.start()]}\0{stem[mention.end() :]}", mention[0]
    return str(file.path), ""


def _last_mention(place: str, names: Sequence[str]) -> re.Match[str] | None:
    """An input's name as a whole word, as in 7/mask, mask/7, 7_mask or mask7."""
    choices = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return max(re.finditer(f"(?<![A-Za-z])(?:{choices})(?![A-Za-z])", place), key=re.Match.start, default=None)


def _listed(items: Sequence[object]) -> str:
    others = f" and {len(items) - _MOST_SHOWN} more" if items[_MOST_SHOWN:] else ""
    return ", ".join(map(printable, items[:_MOST_SHOWN])) + others
