"""Finds a model and the files that belong to it, on disk or on the Hugging Face Hub."""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any, NoReturn
from urllib.parse import unquote

from webnn.errors import NotSupportedError, OperationError

HUB_PREFIX = "hf://"
# The grammar of `huggingface_hub.parse_hf_uri`, which the versions that many programs pin do not have yet.
_HUB_ADDRESS = re.compile(
    r"hf://(?:(?P<kind>model|dataset|space|kernel|bucket)s/)?+/*(?P<repository>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>(?>refs/pr/\d+|refs/convert/[\w.-]+|[^/]+)))?(?:/(?P<name>.+))?"
)


class UnavailableError(OperationError):
    """A file that a model names is missing, or may not be read."""


def _outside(location: str) -> UnavailableError:
    return UnavailableError(
        f'the external data "{location}" lies outside the model\'s folder; copy it beside the model'
    )


def check_relative(location: str) -> None:
    # Windows' rules are the stricter: they know both separators, and drives.
    if (path := PureWindowsPath(location)).anchor or ".." in path.parts:
        raise _outside(location)


@dataclass(frozen=True)
class LocalFile:
    path: Path

    def fetch(self) -> Path:
        if self.path.is_dir():
            models = sorted(str(path) for pattern in ("*.onnx", "*.tflite") for path in self.path.glob(pattern))
            advice = f"did you mean {models[0]}?" if models else "pass the path of an .onnx or .tflite file"
            raise IsADirectoryError(f"{self.path} is a folder; {advice}")
        if not self.path.is_file():
            raise FileNotFoundError(
                f"there is no file at {self.path}; pass the path of an .onnx or .tflite file, or hf://owner/repo/path"
            )
        return self.path

    def beside(self, location: str) -> Path:
        check_relative(location)
        path = self.path.parent / location
        if not path.is_file():
            raise UnavailableError(f"the model keeps its weights in {path}, which is missing; copy it beside the model")
        if not any(map(path.resolve().is_relative_to, self._own_folders())):
            raise _outside(location)
        return path

    def _own_folders(self) -> list[Path]:
        folder = self.path.parent.resolve()
        # A snapshot in Hugging Face's cache links to the blobs of its repository, which link to those of the cache.
        repositories = [up.parent for up in folder.parents if up.match("*--*/snapshots")]
        blobs = [root / "blobs" for repository in repositories for root in (repository, repository.parent)]
        return [folder, self.path.resolve().parent, *blobs]


@dataclass(frozen=True)
class HubFile:
    repository: str
    revision: str | None
    name: str
    """Empty for a whole repository."""
    kind: str | None = None
    """The type of the repository, unless that is "model"."""

    @staticmethod
    def at(address: str) -> HubFile:
        parts = _HUB_ADDRESS.fullmatch(address.rstrip("/"))
        if not parts or not (parts["name"] or parts["kind"] in (None, "model")):
            raise TypeError(f"{address} names no file; write hf://owner/repo/path or hf://owner/repo@revision/path")
        if parts["kind"] == "bucket":
            raise NotSupportedError(f"{address} lies in a bucket, which has no cache; download it and pass its path")
        revision = unquote(parts["revision"]) if parts["revision"] else None
        return HubFile(
            parts["repository"], revision, parts["name"] or "", None if parts["kind"] == "model" else parts["kind"]
        )

    def fetch(self) -> Path:
        huggingface_hub = hub_package()
        download = partial(huggingface_hub.hf_hub_download, self.repository, self.name, revision=self.revision)
        try:
            return Path(download(repo_type=self.kind) if self.kind else download())
        except (OSError, ValueError, huggingface_hub.errors.EntryNotFoundError) as error:
            raise self.unavailable(error) from error

    def unavailable(self, cause: Exception) -> UnavailableError:
        return UnavailableError(
            f"{self.name or 'the model'} could not be fetched from {self.repository}; check the address, the "
            f"connection and, for a private model, HF_TOKEN: {cause}"
        )

    def beside(self, location: str) -> Path:
        check_relative(location)
        name = posixpath.normpath(posixpath.join(posixpath.dirname(self.name), location))
        return replace(self, name=name).fetch()


def hub_package() -> Any:
    try:
        import huggingface_hub
    except ImportError:
        raise NotSupportedError("hf:// addresses need huggingface_hub: pip install huggingface_hub") from None
    return huggingface_hub


def nothing_beside(location: str) -> NoReturn:
    raise UnavailableError(
        f'the model keeps its weights in "{location}"; load it by its path, so that they can be found'
    )
