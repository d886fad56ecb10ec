"""Reads inputs from files, and writes outputs to them."""

import json
import os
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from webnn.api.model import Model
from webnn.cli import media
from webnn.cli.reporting import as_json, note, printable
from webnn.errors import OperationError
from webnn.importers.ports import Port
from webnn.importers.safetensors import Arrays
from webnn.ir import Array, DataType
from webnn.ir.arrays import in_numpys_types, narrowed
from webnn.ir.signature import input_array
from webnn.ir.types import float64, int64

Tensors = Mapping[str, Any]
"""Arrays, nested lists or paths of media, by name. A file that holds one tensor and no name gives it the empty name."""


def _read_numpy(path: Path) -> Tensors:
    with path.open("rb") as file:
        if not file.peek().startswith((b"\x93NUMPY", b"PK")):
            raise ValueError("NumPy did not write it")
        content = np.load(file)
        if isinstance(content, np.ndarray):
            return {"": content}
        return {"": content["arr_0"]} if content.files == ["arr_0"] else dict(content)  # np.savez made that name up.


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1:
            raise ValueError(f'it has "{name}" more than once')
    return dict(pairs)


def _parse_json(text: str | bytes) -> Tensors:
    content = json.loads(text, object_pairs_hook=_without_repeats)
    tensors = content if isinstance(content, dict) else {"": content}
    match tensors:
        case {"outputs": dict(shown)} if all(isinstance(each, dict) and "values" in each for each in shown.values()):
            tensors = {name: each["values"] for name, each in shown.items()}  # As `run --json` prints them.
    return {name: _with_special_numbers(values) for name, values in tensors.items()}


def _with_special_numbers(values: Any) -> Any:
    """As `as_json` writes them."""
    if isinstance(values, list):
        return list(map(_with_special_numbers, values))
    return float(values) if values in ("NaN", "Infinity", "-Infinity") else values


def _read_protobuf(path: Path) -> Tensors:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        tensor = onnx.load_tensor(path)
        return {tensor.name: onnx.numpy_helper.to_array(tensor, str(path.parent))}
    except (DecodeError, onnx.checker.ValidationError, KeyError, TypeError):
        raise ValueError("it is not an ONNX TensorProto") from None


def _find_medium(path: Path) -> Tensors:
    """It is decoded once its input is known."""
    path.stat()
    return {"": path}


READERS: dict[str, Callable[[Path], Tensors]] = {
    ".npy": _read_numpy,
    ".npz": _read_numpy,
    ".safetensors": Arrays,
    ".json": lambda path: _parse_json(path.read_bytes()),
    ".pb": _read_protobuf,
    **dict.fromkeys([*media.IMAGE_SUFFIXES, ".wav"], _find_medium),
}


def is_json(source: str) -> bool:
    return bool(re.match(r"\s*([\[{]|(-?[\d.]+([eE][-+]?\d+)?|true|false|null|NaN|-?Infinity)\s*$)", source))


def read_tensors(source: str) -> Tensors:
    try:
        if (suffix := Path(source).suffix.lower()) in READERS:
            return dict(READERS[suffix](Path(source)))
        if is_json(source):
            return _parse_json(source)
    except FileNotFoundError:
        raise FileNotFoundError(f"there is no input file at {source}") from None
    except (ValueError, EOFError, RuntimeError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise OperationError(f"the input {source:.200} could not be read: {error}") from None
    raise TypeError(f"the input {source:.200} is neither JSON nor a file that ends in {', '.join(READERS)}")


def _read_test_data(folder: Path, names: Sequence[str]) -> Iterator[tuple[str, Any]]:
    """ONNX's test data sets go by position, whatever names the tensors carry."""
    found = [(name, path) for index, name in enumerate(names) if (path := folder / f"input_{index}.pb").exists()]
    if not found:
        raise TypeError(f"the folder {folder} has no input_0.pb; name a file in it")
    for name, path in found:
        yield from _named(f"{name}={path}", names)


def _named(argument: str, names: Sequence[str]) -> Iterator[tuple[str, Any]]:
    name, _, source = argument.partition("=")
    if not source or (name not in names and Path(argument).exists()):
        name, source = "", argument
    if not name and Path(source).suffix.lower() not in READERS and source[:1] not in "[{" and Path(source).is_dir():
        yield from _read_test_data(Path(source), names)
        return
    tensors = read_tensors(source)
    if not tensors:
        raise TypeError(f"{source} holds no tensors")
    if not name and "" not in tensors:
        yield from tensors.items()
        return
    if not name and len(names) > 1 and Path(source).stem not in names:
        advice = f"put NAME= before it, with one of {', '.join(names)}"
        raise TypeError(f"{source:.200} does not say which input it is; {advice}")
    name = name or (names[0] if len(names) == 1 else Path(source).stem)
    if len(tensors) > 1 and name not in tensors:
        raise TypeError(f'{source:.200} holds {", ".join(tensors)}, and none of them is called "{name}"')
    yield name, tensors[name] if name in tensors else next(iter(tensors.values()))


def read_inputs(arguments: Sequence[str], model: Model, normalization: media.Normalization) -> dict[str, Any]:
    """The tensors that `--input` arguments give to a model."""
    ports = {name: model.input_ports.get(name) or Port(type) for name, type in model.signature.inputs.items()}
    given, feeds = _by_input(arguments, ports), {}
    if normalization != media.Normalization() and not any(map(_is_image, given.values())):
        raise TypeError("--mean and --std apply to images, but no input is an image")
    for name, tensor in given.items():
        if name in ports:
            tensor = _fitted(name, tensor, ports[name], normalization)
        elif name in model.defaults:
            tensor = _converted(name, tensor, model.defaults[name].dtype)
        feeds[name] = tensor
    return feeds


def _by_input(arguments: Sequence[str], ports: Mapping[str, Port]) -> dict[str, Any]:
    given: dict[str, Any] = {}
    for argument in arguments:
        for name, tensor in _named(argument, list(ports)):
            if name in given:
                raise TypeError(f'the input "{name}" is given twice')
            given[name] = tensor
    for name in (name for name, port in ports.items() if port.sequence and name not in given):
        while (part := f"{name}[{len(given.get(name, ()))}]") in given:  # As `run` names them.
            given.setdefault(name, []).append(given.pop(part))
    return given


def _is_image(tensor: object) -> bool:
    return isinstance(tensor, Path) and tensor.suffix.lower() != ".wav"


def _fitted(name: str, tensor: Any, port: Port, normalization: media.Normalization) -> Any:
    if tensor is None and port.optional:
        return None
    if port.sequence:
        return [_converted(name, each, port.numpy) for each in tensor] if isinstance(tensor, list) else tensor
    if _is_image(tensor):
        return media.read_image(tensor, port.type, normalization)
    if isinstance(tensor, Path):
        return media.read_sound(tensor, port.type)
    return _converted(name, tensor, port.numpy)


def _converted(name: str, given: Any, wanted: np.dtype[Any]) -> Array:
    """NumPy's defaults are wide. Floats from integers stay an error, since pixels may have needed scaling."""
    is_float, tensor = "float" in wanted.name, given
    if not isinstance(given, np.ndarray):
        read = partial(input_array, f'input "{name}"', given)
        tensor = read(DataType.of(wanted) if wanted.name in set(DataType) else float64 if is_float else int64)
        tensor = read(float64) if is_float else tensor  # The first reading hides an overflow.
    kinds = "f" if is_float else "iu" if "int" in wanted.name else ""
    if tensor.dtype.name == wanted.name or (numbers := in_numpys_types(tensor)).dtype.kind not in kinds:
        return np.asarray(tensor)
    converted = narrowed(f'the input "{name}"', numbers, wanted)
    if tensor is given:
        note(f"Converted {printable(name)} from {tensor.dtype.name} to {wanted.name}.")
    return converted


def paths_in(arguments: Sequence[str]) -> list[Path]:
    """The files that `--input` arguments may name."""
    sources = (source for argument in arguments for source in (argument, argument.partition("=")[2]))
    return [Path(source) for source in sources if os.path.isfile(source)]


def _write_npy(path: Path, arrays: Mapping[str, Array]) -> None:
    if len(arrays) != 1:
        raise TypeError(
            f"a .npy file holds one array; save to .npz, or choose one of {', '.join(arrays)} with --output"
        )
    with path.open("wb") as file:
        np.save(file, in_numpys_types(*arrays.values()))


def _write_npz(path: Path, arrays: Mapping[str, Array]) -> None:
    with zipfile.ZipFile(path, "w") as archive:  # np.savez cannot take an array that is called "file"
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, in_numpys_types(array))


def _write_json(path: Path, arrays: Mapping[str, Array]) -> None:
    path.write_text(as_json(dict(arrays)), "utf-8")


WRITERS = {".npz": _write_npz, ".npy": _write_npy, ".json": _write_json}
