"""Fills in the files that the modules for WebNN and for WebAssembly share."""

import html
import importlib.resources
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from string import Template
from urllib.parse import quote

from webnn.backends.javascript.writer import record, string
from webnn.ir import Array, DataType, Dim, dims

ARRAY_TYPES = {
    DataType.float32: "Float32Array",
    DataType.float16: "Uint16Array",
    DataType.bfloat16: "Uint16Array",
    DataType.float64: "Float64Array",
    DataType.int64: "BigInt64Array",
    DataType.uint64: "BigUint64Array",
    DataType.int32: "Int32Array",
    DataType.uint32: "Uint32Array",
    DataType.int16: "Int16Array",
    DataType.uint16: "Uint16Array",
    DataType.int8: "Int8Array",
    DataType.uint8: "Uint8Array",
    DataType.int4: "Int8Array",
    DataType.uint4: "Uint8Array",
    DataType.boolean: "Uint8Array",
}


class _Template(Template):
    delimiter = "@@"


def filled(package: str, template: str, **fields: str) -> str:
    return _Template(importlib.resources.files(package).joinpath(template).read_text("utf-8")).substitute(fields)


def write_text(path: Path, text: str) -> None:
    path.write_text(text, "utf-8", newline="\n")


def url_of(companion: Path) -> str:
    return string(f"./{quote(companion.name)}")


def common_fields(sizes: Iterable[Dim], least: int, metadata: Mapping[str, str], weights: Path) -> dict[str, str]:
    """`sizes` are those of the inputs' axes, and none may be less than `least`."""
    named = [size for size in sizes if dims.name_of(size) is not None]
    ranges = {str(size): f"{{min: {max(dims.low(size), least)}, max: {dims.high(size)}}}" for size in named}
    arrays = {**ARRAY_TYPES, DataType.float16: "globalThis.Float16Array ?? Uint16Array"}
    return {
        "dimensions": record(ranges, ""),
        "metadata": record({key: string(text) for key, text in metadata.items()}, ""),
        "weights_url": url_of(weights),
        "weights_length": str(weights.stat().st_size),
        "common": filled(__package__, "common.js", array_types=members(arrays)).rstrip(),
    }


def members(by_type: Mapping[DataType, str]) -> str:
    return "{\n" + "".join(f"  {dtype}: {text},\n" for dtype, text in by_type.items()) + "}"


def write_page(
    module: Path,
    *,
    has_webnn: bool,
    sizes: Mapping[str, int],
    shapes: Mapping[str, Sequence[int]],
    feeds: Mapping[str, Array],
) -> Path:
    """`sizes` and `feeds` are what its form starts with, and `shapes` are for the inputs whose rank varies."""
    page = module.with_suffix(".html")
    fields = {
        "title": html.escape(module.stem),
        "module_url": url_of(module),
        "limits_attribute": "" if has_webnn else " hidden",
        "sizes": record({name: str(size) for name, size in sizes.items()}, "  "),
        "shapes": record({name: str(list(shape)) for name, shape in shapes.items()}, "  "),
        "feeds": html.escape(json.dumps({name: array.tolist() for name, array in feeds.items()})),
    }
    write_text(page, filled(__package__, "page.html", **fields))
    return page
