"""Linux and Android. Only functions that glibc 2.17 and musl also have are used.

Weights stay mapped under a lease: the kernel holds back whoever opens the file to write, and signals a thread. That
puts a copy in the mapping's place, and only then lets the writer go on.
"""

from __future__ import annotations

from webnn.compiler.dsl import Emitter, Index, Pointer, Reg, foreign
from webnn.compiler.isa import probing
from webnn.compiler.machine.posix import OPAQUE_WORDS, Posix, take_copy
from webnn.compiler.machine.standalone.messages import compose, constant_text, packed
from webnn.compiler.machine.standalone.records import NONE, Model
from webnn.compiler.machine.standalone.routines import description_of, return_if, routine
from webnn.ir.types import int32, int64, uint8

MOST_COPIED = 4 << 20
"""So few bytes of weights are not worth a lease and its thread."""

_MADV_HUGEPAGE, _MREMAP_TO_A_FIXED_PLACE = 14, 3
_STAMP_WORDS = 6, 13, 14
"""In a `struct stat`: the length, and the time of the last change, which a writer cannot set back."""
_MOST_PROCESSORS = 8192
_WATCH = "watch_lease"
_F_SETSIG, _F_SETOWN_EX, _F_SETLEASE, _F_GETLEASE = 10, 15, 1024, 1025
_F_RDLCK, _F_UNLCK, _F_OWNER_TID = 0, 2, 0
_SIGURG, _SIG_BLOCK, _SIGNAL_SET_WORDS = 23, 0, 16  # A process ignores this signal, should it come before the thread.


class Linux(Posix):
    close_on_exec, map_anonymous = 0x80000, 0x20

    def reports_feature(self, name: str) -> Reg:
        word, bit = probing.LINUX_CAPABILITIES[name]
        return (self.call("getauxval", word) >> bit & 1).ne(0)

    def prefer_huge_pages(self, address: Reg, count: Reg) -> None:
        self.call("madvise", address, count, _MADV_HUGEPAGE)

    def ask_kernel(self, name: str, *arguments: Index | Pointer) -> Reg:
        """For what older versions of glibc have no function for."""
        return self.call("syscall", probing.linux_system_calls(self.k.target)[name], *arguments)

    def stamp(self, file: Reg) -> Reg:
        status, stamp = self.k.stack(int64, OPAQUE_WORDS), self.k.index(0)
        for word in _STAMP_WORDS:
            status[word] = 0
        self.ask_kernel("fstat", file, status)
        for word in _STAMP_WORDS:
            stamp = stamp * 1_000_000_007 + status[word]
        return stamp

    def replace_weights(self, model: Model, copy: Reg, count: Reg) -> Reg:
        """At a stroke, so runs may be reading them."""
        return self.call("mremap", copy, count, count, _MREMAP_TO_A_FIXED_PLACE, model.weights).ne(-1)

    def guard_weights(self, model: Reg) -> Reg:
        return _take_lease_or_copy(self, Model(model))

    def stop_guarding(self, model: Reg) -> None:
        watched = Model(model)
        with self.k.when(watched.watcher.ne(0)):
            watched.stops_watching.release(1)
            self.call("pthread_kill", watched.watcher, _SIGURG)
            self.join(watched.watcher)
            watched.watcher = 0

    def cores(self) -> Reg:
        return _usable_cores(self)

    def new_semaphore(self) -> Reg:
        semaphore = self.allocate(self.k.index(8 * OPAQUE_WORDS))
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


# Leases


@routine
def _take_lease_or_copy(system: Linux, model: Model) -> Reg:
    """The child of a fork needs a lease of its own, and so the file is opened again."""
    k, count, path = system.k, description_of(system).weights_bytes, system.k.stack(uint8, 64).address
    with k.when(model.lease.ne(NONE)):
        system.close(model.lease)
    model.lease, model.watcher = NONE, 0
    return_if(model.file.eq(NONE) | model.is_copy.acquire().ne(0))
    with k.when(count > MOST_COPIED):
        compose(system, path, path + 63, *packed(k, "/proc/self/fd/{}", [model.file]))
        model.lease, model.stops_watching[0] = system.open(path), 0
        system.call("fcntl", model.lease, _F_SETSIG, _SIGURG)
        is_leased = system.call_int("fcntl", model.lease, _F_SETLEASE, _F_RDLCK).eq(0)
        with k.when(is_leased & system.length(model.file).eq(count)):
            model.watcher = system.start_thread_at(_emit_watcher(system), model.address)
            return_if(model.watcher.ne(0))
    status = take_copy(system, model)
    system.call("fcntl", model.lease, _F_SETLEASE, _F_UNLCK)
    return status


def _emit_watcher(outer: Linux) -> Reg:
    """Gives the address of the thread's function."""
    k = Emitter(outer.k.module, _WATCH, 1)
    system, model = type(outer)(k), Model(k.parameters[0])
    signals, owner = k.stack(int64, _SIGNAL_SET_WORDS), k.stack(int32, 2)
    for word in range(_SIGNAL_SET_WORDS):
        signals[word] = 0 if word else 1 << _SIGURG - 1
    system.call("pthread_sigmask", _SIG_BLOCK, signals, 0)
    owner[0], owner[1] = _F_OWNER_TID, system.ask_kernel("gettid").to(int32)
    system.call("fcntl", model.lease, _F_SETOWN_EX, owner)
    with k.forever():
        k.leave_if(model.stops_watching.acquire().ne(0))
        k.leave_if(system.call_int("fcntl", model.lease, _F_GETLEASE).ne(_F_RDLCK))
        system.call("sigwait", signals, k.stack(int32, 1))
    with k.when(model.stops_watching.acquire().eq(0)):
        take_copy(system, model)
    system.call("fcntl", model.lease, _F_SETLEASE, _F_UNLCK)
    k.close()
    return foreign.symbol(outer.k, _WATCH).address


# Cores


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
