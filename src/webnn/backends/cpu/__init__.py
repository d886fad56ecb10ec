"""The CPU compiler. Importing this package loads no more than running a cached program needs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from webnn.backends.base import Options

if TYPE_CHECKING:
    from webnn.backends.cpu.backend import CpuBackend


def create(options: Options) -> CpuBackend:
    from webnn.backends.cpu.backend import CpuBackend

    return CpuBackend(options)
