"""Windows, through kernel32.dll alone. A library needs no C runtime."""

from __future__ import annotations

from webnn.compiler.dsl import Pointer, Reg, foreign
from webnn.compiler.machine.library import STACK_BYTES, SharedLibrary
from webnn.compiler.machine.system import PATH_BYTES, WORK
from webnn.ir.types import int32, int64

_UTF8 = 65001
_INFINITE = 0xFFFF_FFFF
_STACK_SIZE_IS_A_RESERVATION = 0x1_0000
_FROM_ADDRESS_WITHOUT_A_REFERENCE = 6
_GENERIC_READ, _SHARE_READ_AND_DELETE, _OPEN_EXISTING = 0x8000_0000, 5, 3
_PAGE_READONLY, _FILE_MAP_READ = 2, 4
_RELATION_PROCESSOR_CORE = 0
_RELATION_WORDS, _MOST_RELATIONS = 4, 1024  # Of a SYSTEM_LOGICAL_PROCESSOR_INFORMATION.


class Windows(SharedLibrary):
    get_local, set_local = "FlsGetValue", "FlsSetValue"

    def allocate(self, count: Reg) -> Reg:
        return self.call("LocalAlloc", 0, count)

    def free(self, address: Reg) -> None:
        self.call("LocalFree", address)

    def new_key(self) -> Reg:
        return self.call_int("FlsAlloc", foreign.imported(self.k, "LocalFree"))

    def cores(self) -> Reg:
        """The physical cores that this process may run on."""
        k, cores, masks, length = self.k, self.k.variable(0), self.k.stack(int64, 2), self.k.stack(int32, 1)
        masks[0], length[0] = -1, 8 * _RELATION_WORDS * _MOST_RELATIONS
        self.call("GetProcessAffinityMask", self.call("GetCurrentProcess"), masks, masks + 1)
        allowed = k.select(masks[0].eq(0), -1, masks[0])  # It is 0 for a process in several groups.
        relations = k.pointer(self.allocate(length[0].to(int64)), int64)
        with k.when(relations.address.ne(0)):
            with k.when(self.call_int("GetLogicalProcessorInformation", relations, length).ne(0)):
                for at in k.loop(0, length[0].to(int64) // 8, _RELATION_WORDS):
                    is_core = relations[at + 1].to(int32).eq(_RELATION_PROCESSOR_CORE)
                    cores.value += (is_core & (relations[at] & allowed).ne(0)).to(int64)
            self.free(relations.address)
        return cores.value

    def start_thread(self, worker: Reg) -> Reg:
        work = foreign.symbol(self.k, WORK)
        return self.call("CreateThread", 0, STACK_BYTES, work, worker, _STACK_SIZE_IS_A_RESERVATION, 0)

    def join(self, thread: Reg) -> None:
        self.wait(thread)
        self.close(thread)

    def new_semaphore(self) -> Reg:
        return self.call("CreateSemaphoreW", 0, 0, 2, 0)

    def free_semaphore(self, semaphore: Reg) -> None:
        self.close(semaphore)

    def wait(self, semaphore: Reg) -> None:
        self.call("WaitForSingleObject", semaphore, _INFINITE)

    def wake(self, semaphore: Reg) -> None:
        self.call("ReleaseSemaphore", semaphore, 1, 0)

    def nap(self) -> None:
        self.call("SwitchToThread")

    def write_own_path(self, path: Pointer) -> None:
        k, module, wide = self.k, self.k.stack(int64, 1), self.allocate(self.k.index(2 * PATH_BYTES))
        with k.when(wide.ne(0)):
            flags = _FROM_ADDRESS_WITHOUT_A_REFERENCE
            with k.when(self.call_int("GetModuleHandleExW", flags, self.description(), module).ne(0)):
                count = self.call_int("GetModuleFileNameW", module[0], wide, PATH_BYTES)
                self.call("WideCharToMultiByte", _UTF8, 0, wide, count, path, PATH_BYTES - 1, 0, 0)
            self.free(wide)

    def is_separator(self, byte: Reg) -> Reg:
        return byte.eq(ord("\\")) | byte.eq(ord("/"))

    def open(self, path: Reg) -> Reg:
        """Nobody can write to the file while it is open."""
        k, file, wide = self.k, self.k.variable(-1), self.allocate(self.k.index(2 * PATH_BYTES))
        with k.when(wide.ne(0)):
            with k.when(self.call_int("MultiByteToWideChar", _UTF8, 0, path, -1, wide, PATH_BYTES).ne(0)):
                file.value = self.call(
                    "CreateFileW", wide, _GENERIC_READ, _SHARE_READ_AND_DELETE, 0, _OPEN_EXISTING, 0, 0
                )
            self.free(wide)
        return file.value

    def close(self, file: Reg) -> None:
        self.call("CloseHandle", file)

    def length(self, file: Reg) -> Reg:
        length = self.k.stack(int64, 1)
        length[0] = -1
        self.call("GetFileSizeEx", file, length)
        return length[0]

    def map(self, file: Reg, count: Reg) -> Reg:
        address, mapping = self.k.variable(0), self.call("CreateFileMappingW", file, 0, _PAGE_READONLY, 0, 0, 0)
        with self.k.when(mapping.ne(0)):
            address.value = self.call("MapViewOfFile", mapping, _FILE_MAP_READ, 0, 0, count)
            self.close(mapping)
        return address.value

    def unmap(self, address: Reg, count: Reg) -> None:
        self.call("UnmapViewOfFile", address)
