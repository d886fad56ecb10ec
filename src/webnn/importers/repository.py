"""Finds the model in a folder or in a repository of the Hugging Face Hub, and downloads just what it needs."""

from __future__ import annotations

import os
import posixpath
import re
import time
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from webnn.errors import NotSupportedError
from webnn.importers import language
from webnn.importers.files import HUB_PREFIX, HubFile, LocalFile, UnavailableError, check_relative, hub_package
from webnn.importers.language import CONFIG, INDEX, WEIGHTS
from webnn.importers.language.settings import Settings
from webnn.ir import Array
from webnn.ir.mapping import map_file
from webnn.runtime import cache

GENAI_CONFIG, TOOL_TEMPLATE = "genai_config.json", "additional_chat_templates/tool_use.jinja"
_DESCRIPTIONS = (
    CONFIG, GENAI_CONFIG, INDEX, "generation_config.json", "tokenizer.json", "tokenizer_config.json",
    "special_tokens_map.json", "chat_template.jinja", "chat_template.json", TOOL_TEMPLATE,
)  # fmt: skip
_ONNX_NAMES = [
    f"{folder}{name}.onnx" for name in ("model", "decoder_model_merged", "decoder_model") for folder in ("", "onnx/")
]
_MOST_LISTED = 12
_SECONDS_BETWEEN_CHECKS = 24 * 60 * 60
_HUB_VARIABLES = ("HF_ENDPOINT", "HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "XDG_CACHE_HOME")


def file_at(address: str | os.PathLike[str]) -> LocalFile | HubFile | Repository:
    if isinstance(address, Repository):
        return address
    if _is_on_the_hub(address):
        file = HubFile.at(os.fspath(address))
        return file if file.name and not file.name.endswith((".gguf", ".safetensors")) else Repository(address)
    path = Path(address).absolute()
    is_of_checkpoint = path.suffix == ".safetensors" and path.with_name(CONFIG).is_file()
    if path.name == CONFIG or path.suffix == ".gguf" or is_of_checkpoint:
        return Repository(path)
    return Repository(path) if path.is_dir() and _names_in(path, CONFIG, GENAI_CONFIG, "*.gguf") else LocalFile(path)


class Repository(os.PathLike[str]):
    """A model with the files that describe it. It pickles as its address, and so is found on other machines too."""

    def __init__(self, address: str | os.PathLike[str]) -> None:
        self._address = os.fspath(address if _is_on_the_hub(address) else Path(address).absolute())

    def fetch(self) -> Path:
        """The model's own file: ONNX, GGUF, or the configuration of safetensors weights."""
        return self._main

    def beside(self, location: str) -> Path:
        if self._main.suffix == ".onnx":
            return LocalFile(self._main).beside(location)
        check_relative(location)  # A link may lead anywhere, since only a file of weights is accepted there.
        if not (path := self._main.parent / location).is_file():
            raise UnavailableError(f"the model keeps its weights in {path}, which is missing")
        return path

    @cached_property
    def _main(self) -> Path:
        if _is_on_the_hub(self._address):
            return _recall_or_download(HubFile.at(self._address))
        if (path := Path(self._address)).is_dir():
            return path / _choose(self._address, _names_in(path, "*", "*/*"), path)
        if not path.is_file():
            raise FileNotFoundError(f"there is nothing at {path}; pass a folder, a model's file, or hf://owner/repo")
        return LocalFile(path.with_name(_config_for(path.name))).fetch() if path.suffix == ".safetensors" else path

    def __fspath__(self) -> str:
        return self._address

    def __reduce__(self) -> tuple[Any, ...]:
        return Repository, (self._address,)


def _is_on_the_hub(address: object) -> bool:
    return isinstance(address, str) and address.startswith(HUB_PREFIX)


def _config_for(weights: str) -> str:
    """Another file, such as an adapter or a second set of weights, would be passed over without a word."""
    if not re.fullmatch(r"model(-\d+-of-\d+)?\.safetensors", weights):
        raise NotSupportedError(
            f"{weights} would not be read, since weights come from {WEIGHTS} or the files that {INDEX} lists; "
            "name the model's folder"
        )
    return CONFIG


def _names_in(folder: Path, *patterns: str) -> set[str]:
    """Without the companions in which macOS keeps a file's attributes."""
    paths = (path for pattern in patterns for path in folder.glob(pattern) if path.is_file())
    return {path.relative_to(folder).as_posix() for path in paths if not path.name.startswith("._")}


def _choose(address: str, names: Collection[str], folder: Path) -> str:
    """Which of `names` is the model. Only the files that describe it need be in `folder` yet."""
    if GENAI_CONFIG in names:
        decoder = Settings.of_file(folder / GENAI_CONFIG).section("model").section("decoder")
        check_relative(name := decoder.take("filename", str))
        return name
    export = next((name for name in _ONNX_NAMES if name in names), None)
    has_weights = CONFIG in names and (WEIGHTS in names or INDEX in names)
    if has_weights and (export is None or language.knows(Settings.of_file(folder / CONFIG))):
        return CONFIG
    if export:
        return export
    models = sorted(name for name in names if name.endswith(".onnx") or language.starts_gguf(name))
    if len(models) == 1:
        return models[0]
    if not models:
        raise NotSupportedError(f"{address} holds no .onnx or .gguf file, nor {CONFIG} with weights in safetensors")
    listed = ", ".join(models[:_MOST_LISTED]) + (" and more" if models[_MOST_LISTED:] else "")
    raise TypeError(f"{address} holds several models; name one, as in {address}/{models[0]}. It has {listed}")


def _recall_or_download(place: HubFile) -> Path:
    """Asking the Hub, and even importing its package, would take much of a warm start. So that happens once a day."""
    key = "hub", place, [os.environ.get(name) for name in _HUB_VARIABLES]
    checked, paths = cache.load(key, is_minor=True) or (0, [])
    if not 0 <= time.time() - checked < _SECONDS_BETWEEN_CHECKS or not all(map(os.path.isfile, paths)):
        paths = [str(path) for path in _Download(place).files()]
        cache.store(key, (time.time(), paths), is_minor=True)
    return Path(paths[0])


class _Download:
    """Without a connection, it makes do with what Hugging Face's cache holds."""

    def __init__(self, place: HubFile) -> None:
        self._place = place
        self._paths: dict[str, Path] = {}
        self._snapshot = Path()
        """The folder of the commit that the first file came from."""
        self._failure: Exception | None = None
        hub, options = hub_package(), {"revision": place.revision, "repo_type": place.kind}
        try:
            self._names = set(hub.list_repo_files(place.repository, **options))
        except Exception as failure:  # Each HTTP library that the package has used has exceptions of its own.
            try:
                cached = hub.snapshot_download(place.repository, local_files_only=True, allow_patterns=[], **options)
            except OSError:
                raise place.unavailable(failure) from failure
            self._snapshot, self._failure = Path(cached), failure
            self._names = _names_in(self._snapshot, "**/*")

    def files(self) -> list[Path]:
        """The model's own file comes first."""
        name = self._place.name
        if name.endswith(".safetensors"):
            name = posixpath.join(posixpath.dirname(name), _config_for(posixpath.basename(name)))
        if name not in self._names:
            prefix = f"{name}/" if name else ""
            if not (inside := {each.removeprefix(prefix) for each in self._names if each.startswith(prefix)}):
                raise self._missing(name)
            self._fetch_descriptions(name)
            address = f"{HUB_PREFIX}{self._place.repository}/{name}".rstrip("/")
            name = prefix + _choose(address, inside, self._snapshot / name)
        folder = posixpath.dirname(name)
        if not name.endswith(".gguf"):
            self._fetch_descriptions(folder)
        main = self._fetch(name)
        if main.name == CONFIG:
            language.check_supported(Settings.of_file(main))  # Before gigabytes are downloaded in vain.
        for location in locations_beside(main):
            check_relative(location)
            self._fetch(posixpath.normpath(posixpath.join(folder, location)))
        return [main, *self._paths.values()]

    def _fetch_descriptions(self, folder: str) -> None:
        for place in folder, posixpath.dirname(folder):
            for name in sorted(self._names.intersection(posixpath.join(place, name) for name in _DESCRIPTIONS)):
                self._fetch(name)

    def _fetch(self, name: str) -> Path:
        if name not in self._names:
            raise self._missing(name)
        if self._failure:
            return self._paths.setdefault(name, self._snapshot / name)
        revision = self._snapshot.name if self._paths else self._place.revision
        self._paths[name] = path = replace(self._place, name=name, revision=revision).fetch()
        self._snapshot = path.parents[name.count("/")]
        return path

    def _missing(self, name: str) -> UnavailableError:
        return replace(self._place, name=name).unavailable(self._failure or FileNotFoundError("it has no such file"))


def locations_beside(path: Path) -> Collection[str]:
    """The other files that a model is read from."""
    if language.is_checkpoint(path.name, content := map_file(path)):
        return language.locations_beside(path)
    if is_tflite(content):
        return []
    from webnn.importers.onnx.external import locations_in

    return list(locations_in(content))


def is_tflite(content: Array) -> bool:
    return content[4:8].tobytes() == b"TFL3"
