"""What a context asks of its back end and of the compiler."""

from dataclasses import dataclass
from typing import Literal

MAX_THREADS = 1024
Precision = Literal["model", "bfloat16", "int16"]


@dataclass(frozen=True)
class Options:
    """The choices that a context was made with."""

    device: Literal["cpu", "gpu", "npu"] | None = None
    threads: int | None = None
    fallback: bool = True
    precision: Precision = "model"
    instruction_set: str | None = None
    cache_in_place: bool = False
