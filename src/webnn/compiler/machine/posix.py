"""Linux, Android and macOS, through their C libraries. Only functions that glibc 2.17 and musl also have are used."""

from __future__ import annotations

from abc import abstractmethod
from typing import ClassVar

from webnn.compiler.dsl import Index, Pointer, Reg, foreign
from webnn.compiler.isa import probing
from webnn.compiler.machine.library import STACK_BYTES, SharedLibrary
from webnn.compiler.machine.standalone.messages import append_text, compose, constant_text, packed
from webnn.compiler.machine.standalone.routines import routine
from webnn.compiler.machine.system import PATH_BYTES, WORK
from webnn.ir.types import int32, int64, uint8

_PROT_READ, _MAP_PRIVATE, _SEEK_END = 1, 2, 2
_MADV_HUGEPAGE = 14
_OPAQUE_WORDS = 32  # More than any `struct stat`, `pthread_attr_t` or `sem_t` takes.
_NAP_MICROSECONDS = 20
_MOST_PROCESSORS = 8192


class Posix(SharedLibrary):
    get_local, set_local = "pthread_getspecific", "pthread_setspecific"
    close_on_exec: ClassVar[int]
    stat_words: ClassVar[tuple[int, ...]]
    """Those of the length, and of the seconds and nanoseconds of the last change, which a writer cannot set back."""

    def allocate(self, count: Reg) -> Reg:
        return self.call("malloc", count)

    def free(self, address: Reg) -> None:
        self.call("free", address)

    def new_key(self) -> Reg:
        key = self.k.stack(int64, 1)
        key[0] = 0
        failed = self.call_int("pthread_key_create", key, foreign.imported(self.k, "free")).ne(0)
        return self.k.select(failed, -1, key[0].to(int32).to(int64) & 0xFFFF_FFFF)

    def process(self) -> Reg:
        return self.call_int("getpid")

    def start_thread(self, worker: Reg) -> Reg:
        k = self.k
        attributes, thread = k.stack(int64, _OPAQUE_WORDS), k.stack(int64, 1)
        self.call("pthread_attr_init", attributes)
        self.call("pthread_attr_setstacksize", attributes, STACK_BYTES)
        error = self.call_int("pthread_create", thread, attributes, foreign.symbol(k, WORK), worker)
        self.call("pthread_attr_destroy", attributes)
        return k.select(error.eq(0), thread[0], 0)

    def join(self, thread: Reg) -> None:
        self.call("pthread_join", thread, 0)

    def nap(self) -> None:
        self.call("usleep", _NAP_MICROSECONDS)

    def write_own_path(self, path: Pointer) -> None:
        found = self.k.stack(int64, 4)
        with self.k.when(self.call_int("dladdr", self.description(), found).ne(0)):
            append_text(self, path.address, path.address + (PATH_BYTES - 1), found[0])

    def is_separator(self, byte: Reg) -> Reg:
        return byte.eq(ord("/"))

    def open(self, path: Reg) -> Reg:
        return self.call_int("open", path, self.close_on_exec)

    def close(self, file: Reg) -> None:
        self.call("close", file)

    def length(self, file: Reg) -> Reg:
        return self.call("lseek", file, 0, _SEEK_END)

    @abstractmethod
    def fstat(self, file: Reg, status: Pointer) -> None: ...

    def stamp(self, file: Reg) -> Reg:
        status, stamp = self.k.stack(int64, _OPAQUE_WORDS), self.k.index(0)
        for word in self.stat_words:
            status[word] = 0
        self.fstat(file, status)
        for word in self.stat_words:
            stamp = stamp * 1_000_000_007 + status[word]
        return stamp

    def map(self, file: Reg, count: Reg) -> Reg:
        address = self.call("mmap", 0, count, _PROT_READ, _MAP_PRIVATE, file, 0)
        return self.k.select(address.eq(-1), 0, address)

    def unmap(self, address: Reg, count: Reg) -> None:
        self.call("munmap", address, count)


class Linux(Posix):
    """Android too."""

    close_on_exec = 0x80000
    stat_words = 6, 13, 14

    def reports_feature(self, name: str) -> Reg:
        word, bit = probing.LINUX_CAPABILITIES[name]
        return (self.call("getauxval", word) >> bit & 1).ne(0)

    def prefer_huge_pages(self, address: Reg, count: Reg) -> None:
        self.call("madvise", address, count, _MADV_HUGEPAGE)

    def fstat(self, file: Reg, status: Pointer) -> None:
        self.call("syscall", probing.linux_fstat(self.k.target), file, status)  # Before 2.33, glibc has no `fstat`.

    def cores(self) -> Reg:
        return _usable_cores(self)

    def new_semaphore(self) -> Reg:
        semaphore = self.allocate(self.k.index(8 * _OPAQUE_WORDS))
        with self.k.when(semaphore.ne(0)):
            self.call("sem_init", semaphore, 0, 0)
        return semaphore

    def free_semaphore(self, semaphore: Reg) -> None:
        self.call("sem_destroy", semaphore)
        self.free(semaphore)

    def wait(self, semaphore: Reg) -> None:
        with self.k.forever():  # A signal interrupts it.
            self.k.leave_if(self.call_int("sem_wait", semaphore).eq(0))

    def wake(self, semaphore: Reg) -> None:
        self.call("sem_post", semaphore)


@routine
def _usable_cores(system: Linux) -> Reg:
    """The physical cores that this process may run on, within its container's quota."""
    k, cores = system.k, system.k.variable(0)
    allowed, counted = (k.stack(uint8, _MOST_PROCESSORS // 8) for _ in range(2))
    for at in k.loop(_MOST_PROCESSORS // 8):
        allowed[at] = counted[at] = 0
    system.call("sched_getaffinity", 0, _MOST_PROCESSORS // 8, allowed)

    def bit(number: Reg) -> Reg:
        return (k.index(1) << (number & 7)).to(uint8)

    path = k.stack(uint8, 128).address
    for number in k.loop(_MOST_PROCESSORS):
        with k.when((allowed[number >> 3] & bit(number)).ne(0)):
            siblings = packed(k, "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", [number])
            compose(system, path, path + 127, *siblings)
            first = _number_in(system, path, 0)
            core = k.select((first >= 0) & (first < _MOST_PROCESSORS), first, number)
            cores.value += (counted[core >> 3] & bit(core)).eq(0).to(int64)
            counted[core >> 3] |= bit(core)

    def read(file: str, position: int = 0) -> Reg:
        return _number_in(system, constant_text(k, f"/sys/fs/cgroup/{file}"), position)

    second_version = read("cpu.max"), read("cpu.max", 1)
    for quota, period in second_version, (read("cpu/cpu.cfs_quota_us"), read("cpu/cpu.cfs_period_us")):
        cores.value = k.select((quota > 0) & (period > 0), k.min(cores.value, quota // period), cores.value)
    return cores.value


@routine
def _number_in(system: Linux, path: Reg, position: Index) -> Reg:
    """The first or the second in a file, or -1."""
    k = system.k
    numbers, file = k.stack(int64, 2), system.call("fopen", path, constant_text(k, "re"))
    numbers[0] = numbers[1] = -1
    with k.when(file.ne(0)):
        text, end = k.stack(uint8, 64), k.stack(int64, 1)
        text[system.call("fread", text, 1, 63, file)] = 0
        system.call("fclose", file)
        first = system.call("strtol", text, end, 10)
        with k.when(end[0].ne(text.address)):
            numbers[0], numbers[1] = first, system.call("strtol", end[0], 0, 10)
    return numbers[position]


class MacOS(Posix):
    close_on_exec = 0x100_0000
    stat_words = 12, 8, 9

    def _setting(self, name: bytes) -> Reg:
        """A name that the system does not know gives 0."""
        answer, size = self.k.stack(int32, 1), self.k.stack(int64, 1)
        answer[0], size[0] = 0, 4
        self.call("sysctlbyname", constant_text(self.k, name), answer, size, 0, 0)
        return answer[0].to(int64)

    def reports_feature(self, name: str) -> Reg:
        # macOS 11 lacks these names, but every processor of Apple's own has dot products.
        return self._setting(probing.MACOS_NAMES[name]).ne(0) | (name in probing.ON_EVERY_MAC)

    def fstat(self, file: Reg, status: Pointer) -> None:
        self.call("fstat", file, status)

    def cores(self) -> Reg:
        return self._setting(b"hw.physicalcpu")

    def new_semaphore(self) -> Reg:
        return self.call("dispatch_semaphore_create", 0)

    def free_semaphore(self, semaphore: Reg) -> None:
        self.call("dispatch_release", semaphore)

    def wait(self, semaphore: Reg) -> None:
        self.call("dispatch_semaphore_wait", semaphore, -1)

    def wake(self, semaphore: Reg) -> None:
        self.call("dispatch_semaphore_signal", semaphore)
