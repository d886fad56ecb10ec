"""Makes a shared library of two objects, with the linkers that come with Zig.

Zig's C libraries are never built: the library names the system's functions, and the system's loader finds them.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from webnn.backends.optional import import_optional
from webnn.compiler.machine.library import HostObject, SharedLibrary
from webnn.compiler.machine.linux import Linux
from webnn.compiler.machine.posix import MacOS
from webnn.compiler.machine.windows import Windows
from webnn.errors import OperationError

_OBJECTS = "host.o", "model.o"


def find_zig() -> Path:
    return Path(import_optional("ziglang", "compiling a model").__file__).with_name("zig")


def zig(folder: Path, *arguments: str) -> None:
    """Runs one of its commands in `folder`, and keeps its caches there too."""
    caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(folder / "cache"))
    command = [str(find_zig()), *arguments]
    done = subprocess.run(command, cwd=folder, env=os.environ | caches, capture_output=True, errors="replace")
    if done.returncode:
        raise OperationError(f"linking failed: {done.stderr.strip() or done.stdout.strip()}")


@dataclass(frozen=True)
class Linker(ABC):
    system: type[SharedLibrary]
    file_name: str
    command: str
    """By which a user builds the example."""

    def link(self, library: Path, host: HostObject, model: bytes) -> None:
        with tempfile.TemporaryDirectory(prefix="webnn-") as scratch:
            for name, code in zip(_OBJECTS, (host.code, model)):
                Path(scratch, name).write_bytes(code)
            for name in self.run(Path(scratch), library.name, host):
                shutil.copy(Path(scratch, name), library.with_name(name))

    @abstractmethod
    def run(self, folder: Path, library: str, host: HostObject) -> list[str]:
        """Gives the names of the files to keep."""


@dataclass(frozen=True)
class _Elf(Linker):
    needed: tuple[str, ...]

    def run(self, folder: Path, library: str, host: HostObject) -> list[str]:
        for name in self.needed:  # A linker records only the name of a library that it is given, whatever that holds.
            zig(folder, "ld.lld", "-shared", "-soname", name, "-o", name, _OBJECTS[1])
        options = "-shared", "-Bsymbolic", "--strip-all", "--hash-style=both", "-z", "now", "-z", "noexecstack"
        zig(folder, "ld.lld", *options, "-soname", library, "-o", f"./{library}", *_OBJECTS, *self.needed)
        return [library]


class _Coff(Linker):
    def run(self, folder: Path, library: str, host: HostObject) -> list[str]:
        (folder / "system.def").write_text("\n".join(["LIBRARY kernel32.dll", "EXPORTS", *host.imports, ""]))
        zig(folder, "dlltool", "-m", "i386:x86-64", "-d", "system.def", "-l", "system.a")
        import_library = Path(library).with_suffix(".lib").name
        options = "-dll", "-noentry", "-nodefaultlib", "-brepro", f"-out:{library}", f"-implib:{import_library}"
        zig(folder, "lld-link", *options, *(f"-export:{name}" for name in host.exports), *_OBJECTS, "system.a")
        return [library, import_library]


class _MachO(Linker):
    def run(self, folder: Path, library: str, host: HostObject) -> list[str]:
        options = "-dynamic", "-target", "aarch64-macos.11.0", "-fno-compiler-rt", "-fstrip", "-O", "ReleaseFast"
        zig(folder, "build-lib", *options, "-install_name", f"@rpath/{library}", f"-femit-bin={library}", *_OBJECTS)
        return [library]


_CC = "cc {example} -L. -l{name} -o example"
LINKERS: dict[str, Linker] = {
    # Before 2.34, glibc has threads and `dladdr` in libraries of their own. musl takes these names for itself.
    "linux": _Elf(Linux, "lib{}.so", f"{_CC} -Wl,-rpath,'$ORIGIN'", ("libc.so.6", "libpthread.so.0", "libdl.so.2")),
    "android": _Elf(Linux, "lib{}.so", f"{_CC} -Wl,-rpath,'$ORIGIN'", ("libc.so", "libdl.so")),
    "darwin": _MachO(MacOS, "lib{}.dylib", f"{_CC} -Wl,-rpath,@executable_path"),
    "win32": _Coff(Windows, "{}.dll", "cl {example} {name}.lib"),
}
