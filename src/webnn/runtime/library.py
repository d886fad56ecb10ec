"""Puts machine code into executable memory."""

from __future__ import annotations

import ctypes
import mmap
import sys
import weakref
from collections.abc import Mapping
from ctypes import c_size_t, c_void_p
from typing import NamedTuple

from webnn.errors import OperationError


class Image(NamedTuple):
    """Machine code with its data, and the offset of each symbol that it exports."""

    code: bytes
    symbols: Mapping[str, int]

    def filled(self, symbol: str, data: bytes) -> Image:
        start = self.symbols[symbol]
        return Image(self.code[:start] + data + self.code[start + len(data) :], self.symbols)


class Library:
    """An image that can be called, for as long as this object lives."""

    def __init__(self, image: Image) -> None:
        self._symbols, self._pages = image.symbols, _Pages(len(image.code) or 1)
        ctypes.memmove(self._pages.start, image.code, len(image.code))
        if not self._pages.turn_executable():
            raise OperationError('this system forbids generated code; use backend="onnxruntime" or "reference"')

    def address(self, symbol: str) -> int:
        return self._pages.start + self._symbols[symbol]


if sys.platform == "win32":
    _COMMIT_AND_RESERVE, _RELEASE, _READ_WRITE, _EXECUTE_READ = 0x3000, 0x8000, 0x04, 0x20
    _system = ctypes.WinDLL("kernel32")
    _system.VirtualAlloc.restype = c_void_p

    class _Pages:
        """Those of an `mmap` cannot become executable on Windows."""

        def __init__(self, size: int) -> None:
            self.start: int = _system.VirtualAlloc(None, c_size_t(size), _COMMIT_AND_RESERVE, _READ_WRITE)
            if not self.start:
                raise MemoryError
            self._span = c_void_p(self.start), c_size_t(size)
            weakref.finalize(self, _system.VirtualFree, self._span[0], c_size_t(0), _RELEASE).atexit = False

        def turn_executable(self) -> bool:
            if not _system.VirtualProtect(*self._span, _EXECUTE_READ, ctypes.byref(ctypes.c_ulong())):
                return False
            return bool(_system.FlushInstructionCache(c_void_p(-1), *self._span))

else:
    _system = ctypes.CDLL(None)

    class _Pages:
        def __init__(self, size: int) -> None:
            self._mapping = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
            self.start = ctypes.addressof(ctypes.c_char.from_buffer(self._mapping))

        def turn_executable(self) -> bool:
            span = c_void_p(self.start), c_size_t(len(self._mapping))
            if _system.mprotect(*span, mmap.PROT_READ | mmap.PROT_EXEC):
                return False
            if sys.platform == "darwin":  # Linux does this itself, when a page first becomes executable.
                _system.sys_icache_invalidate(*span)
            return True
