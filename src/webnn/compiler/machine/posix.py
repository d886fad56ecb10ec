"""What Linux and macOS have in common, through their C libraries, and the rest of macOS."""

from __future__ import annotations

from typing import ClassVar

from webnn.compiler.dsl import Pointer, Reg, foreign
from webnn.compiler.isa import probing
from webnn.compiler.machine.library import STACK_BYTES, SharedLibrary
from webnn.compiler.machine.standalone.checking import check_length
from webnn.compiler.machine.standalone.messages import append_text, constant_text, fail_if
from webnn.compiler.machine.standalone.records import NONE, Model, Status
from webnn.compiler.machine.standalone.routines import description_of, return_if, routine
from webnn.compiler.machine.system import PATH_BYTES, WORK
from webnn.ir.types import int32, int64

_PROT_READ, _PROT_WRITE, _MAP_PRIVATE, _SEEK_END = 1, 2, 2, 2
OPAQUE_WORDS = 32  # More than any `struct stat`, `pthread_attr_t` or `sem_t` takes.
_NAP_MICROSECONDS = 20
_MOST_READ = 1 << 30


class Posix(SharedLibrary):
    get_local, set_local = "pthread_getspecific", "pthread_setspecific"
    close_on_exec: ClassVar[int]
    map_anonymous: ClassVar[int]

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
        return self.start_thread_at(foreign.symbol(self.k, WORK).address, worker)

    def start_thread_at(self, function: Reg, word: Reg) -> Reg:
        k = self.k
        attributes, thread = k.stack(int64, OPAQUE_WORDS), k.stack(int64, 1)
        self.call("pthread_attr_init", attributes)
        self.call("pthread_attr_setstacksize", attributes, STACK_BYTES)
        error = self.call_int("pthread_create", thread, attributes, function, word)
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
        """A folder opens too, but cannot be read."""
        k, file = self.k, self.call_int("open", path, self.close_on_exec)
        is_readable = self.call("pread", file, k.stack(int64, 1), 1, 0) >= 0
        with k.when(file.ne(NONE) & ~is_readable):
            self.close(file)
        return k.select(is_readable, file, NONE)

    def close(self, file: Reg) -> None:
        self.call("close", file)

    def length(self, file: Reg) -> Reg:
        return self.call("lseek", file, 0, _SEEK_END)

    def map(self, file: Reg, count: Reg) -> Reg:
        address = self.call("mmap", 0, count, _PROT_READ, _MAP_PRIVATE, file, 0)
        return self.k.select(address.eq(-1), 0, address)

    def unmap(self, address: Reg, count: Reg) -> None:
        self.call("munmap", address, count)

    def copy_of(self, file: Reg, count: Reg) -> Reg:
        """For `unmap` to free, or 0 if there is too little memory or the file cannot be read."""
        k, done = self.k, self.k.variable(0)
        copy = self.call("mmap", 0, count, _PROT_READ | _PROT_WRITE, _MAP_PRIVATE | self.map_anonymous, -1, 0)
        with k.when(copy.ne(-1)):
            self.prefer_huge_pages(copy, count)
            with k.forever():
                more = self.call("pread", file, copy + done.value, k.min(count - done.value, _MOST_READ), done.value)
                k.leave_if(more <= 0)
                done.value += more
            with k.when(done.value < count):
                self.unmap(copy, count)
        return k.select(done.value.eq(count), copy, 0)

    def replace_weights(self, model: Model, copy: Reg, count: Reg) -> Reg:
        """Gives whether it could. Here that is only before the first run."""
        self.unmap(model.weights, count)
        model.weights = copy
        return copy.ne(0)

    def guard_weights(self, model: Reg) -> Reg:
        return take_copy(self, Model(model))


@routine
def take_copy(system: Posix, model: Model) -> None:
    """In place of the mapping, which shows what is written to the file, and crashes a run if the file is cut."""
    k, count = system.k, description_of(system).weights_bytes
    return_if(model.file.eq(NONE) | model.is_copy.acquire().ne(0))
    check_length(system, system.length(model.file))
    copy = system.copy_of(model.file, count)
    with k.when(copy.ne(0)):
        with k.when(system.replace_weights(model, copy, count)):
            model.is_copy.release(1)
            k.ret(Status.OK)
        system.unmap(copy, count)
    fail_if(system, True, Status.NO_MEMORY, "cannot read the {} bytes of the weights into memory", count)


class MacOS(Posix):
    close_on_exec, map_anonymous = 0x100_0000, 0x1000

    def _setting(self, name: bytes) -> Reg:
        """A name that the system does not know gives 0."""
        answer, size = self.k.stack(int32, 1), self.k.stack(int64, 1)
        answer[0], size[0] = 0, 4
        self.call("sysctlbyname", constant_text(self.k, name), answer, size, 0, 0)
        return answer[0].to(int64)

    def reports_feature(self, name: str) -> Reg:
        # macOS 11 lacks these names, but every processor of Apple's own has dot products.
        return self._setting(probing.MACOS_NAMES[name]).ne(0) | (name in probing.ON_EVERY_MAC)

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
