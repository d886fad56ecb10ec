"""Writes the files that derive from the operator definitions. Run it after changing one: python scripts/generate.py"""

import inspect
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from webnn.api import catalog, limits
from webnn.api.descriptor import MAX_RANK
from webnn.ir import OPERATORS, DataType, Operator
from webnn.ir.types import WEBNN

ROOT = Path(__file__).resolve().parents[1]
NOTICE = "Generated from the operator definitions by scripts/generate.py."

STUB_HEADER = f"""\
# {NOTICE}
# fmt: off
# ruff: noqa: E501
from collections.abc import Sequence
from typing import Literal

from numpy.typing import DTypeLike

from webnn.api.activation import MLActivation
from webnn.api.operand import MLOperand
"""

PAGE_HEADER = f"""\
<!-- {NOTICE} -->
# Operators

Each is a method of `MLGraphBuilder`, and also takes `label=`, which errors quote. [The API](api.md) has the rules that
they share. "Any" data type is one of {", ".join(dtype for dtype in DataType if dtype in WEBNN)}.
"""


def stub_method(operator: Operator[..., Any], signature: inspect.Signature, receiver: str) -> Iterator[str]:
    parameters = [receiver]
    for parameter in signature.parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in parameters:
            parameters.append("*")
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        parameters.append(f"{parameter.name}: {parameter.annotation}{default}")
    yield f"    def {operator.name}({', '.join(parameters)}) -> {signature.return_annotation}:"
    text = catalog.documentation(operator)
    yield textwrap.indent(f'"""{text}\n"""' if "\n" in text else f'"""{text}"""', " " * 8)


def stub() -> Iterator[str]:
    yield STUB_HEADER
    yield "class OperatorMethods:"
    for operator in catalog.OFFERED.values():
        yield from stub_method(operator, catalog.method_signature(operator), "self")
    yield "\nclass ActivationConstructors:"
    for operator in catalog.ACTIVATIONS:
        yield "    @classmethod"
        yield from stub_method(operator, catalog.constructor_signature(operator), "cls")


def section(operator: Operator[..., Any]) -> Iterator[str]:
    parameters = [p for p in catalog.method_signature(operator).parameters.values() if p.name != "label"]
    call = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])
    yield f"### {operator.name}\n\n`{operator.name}{call}`\n\n{catalog.documentation(operator)}\n"
    for parameter in parameters:
        if parameter.annotation.startswith("Literal"):
            yield f"`{parameter.name}` is one of {parameter.annotation.removeprefix('Literal[')[:-1]}.\n"
    yield "| Operand | Data types | Ranks |\n| --- | --- | --- |"
    for name, allowed in (limits.operand_limits(operator) | limits.output_limits(operator)).items():
        same = operator.operands[name].same_as if name in operator.operands else None
        types = "any" if allowed.types == WEBNN else ", ".join(allowed.as_dictionary()["data_types"])
        least, most = allowed.ranks[0], allowed.ranks[-1]
        ranks = "any" if (least, most) == (0, MAX_RANK) else least if least == most else f"{least} to {most}"
        yield f"| `{name}` | {f'as `{same}`' if same not in (None, name) else types} | {ranks} |"
    yield ""


def page() -> Iterator[str]:
    yield PAGE_HEADER
    for title, names in ("WebNN", catalog.STANDARD), ("Extensions", catalog.EXTENSIONS):
        yield f"## {title}\n"
        for name in sorted(names):
            yield from section(OPERATORS[name])


def generated() -> dict[Path, str]:
    files = {"src/webnn/api/methods.pyi": stub(), "docs/operators.md": page()}
    return {ROOT / name: "\n".join(lines).rstrip() + "\n" for name, lines in files.items()}


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, "utf-8", newline="\n")
