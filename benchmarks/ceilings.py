"""Measure the processor's limits: multiply-adds a second in each precision, and read bandwidth.

    python benchmarks/ceilings.py [--threads N] [--json]

A workload takes at least its operations over the rate, and at least its weights' bytes over the bandwidth.
Each rate is measured for every instruction set that the processor has.
"""

import argparse
import ctypes
import json
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import llvmlite.binding as llvm
import numpy as np

ACCUMULATORS = 12  # More than latency times throughput, so that no instruction waits for another.
STREAMS = 4
LINE = 64


@dataclass(frozen=True)
class Instruction:
    """An intrinsic that adds products of two `factor` vectors to a `total` vector."""

    feature: str
    intrinsic: str
    total: str
    factor: str
    products: int

    def call(self, total: str) -> str:
        arguments = [f"{self.factor} %a", f"{self.factor} %a"]
        arguments.insert(2 if self.intrinsic.startswith("fma") else 0, f"{self.total} {total}")
        return f"call {self.total} @llvm.{self.intrinsic}({', '.join(arguments)})"


INSTRUCTIONS = {
    "float32, AVX-512": Instruction("avx512f", "fma.v16f32", "<16 x float>", "<16 x float>", 16),
    "bfloat16, AVX-512": Instruction("avx512bf16", "x86.avx512bf16.dpbf16ps.512", "<16 x float>", "<32 x bfloat>", 32),
    "int8, AVX-512": Instruction("avx512vnni", "x86.avx512.vpdpbusd.512", "<16 x i32>", "<64 x i8>", 64),
    "float32, AVX2": Instruction("fma", "fma.v8f32", "<8 x float>", "<8 x float>", 8),
    "int8, AVX-VNNI": Instruction("avxvnni", "x86.avx512.vpdpbusd.256", "<8 x i32>", "<32 x i8>", 32),
    "float32, NEON": Instruction("neon", "fma.v4f32", "<4 x float>", "<4 x float>", 4),
    "int8, NEON": Instruction("dotprod", "aarch64.neon.sdot.v4i32.v16i8", "<4 x i32>", "<16 x i8>", 16),
}


class Loop:
    """Native code that runs `body` for each %i below a count. All three parts may use the pointer %data."""

    def __init__(self, before: list[str], body: list[str], after: list[str]) -> None:
        lines = [
            "define void @run(ptr %data, i64 %count) {", "before:", *before, "br label %body",
            "body:", "%i = phi i64 [0, %before], [%following, %body]", *body,
            "%following = add i64 %i, 1", "%finished = icmp eq i64 %following, %count",
            "br i1 %finished, label %after, label %body", "after:", *after, "ret void", "}",
        ]  # fmt: skip
        features = llvm.get_host_cpu_features().flatten()
        machine = llvm.Target.from_default_triple().create_target_machine(llvm.get_host_cpu_name(), features)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly("\n".join(lines)), machine)
        self._engine.finalize_object()
        prototype = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
        self._function = prototype(self._engine.get_function_address("run"))

    def __call__(self, data: np.ndarray, count: int) -> None:
        self._function(data.ctypes.data + -data.ctypes.data % LINE, count)


def shortest_time(task: Callable[[int], None], threads: int) -> float:
    def attempt() -> float:
        start = time.perf_counter()
        list(pool.map(task, range(threads)))
        return time.perf_counter() - start

    with ThreadPoolExecutor(threads) as pool:
        return min(attempt() for _ in range(7))


def operations_a_second(instruction: Instruction, threads: int, count: int = 20_000_000) -> float:
    total, chains = instruction.total, range(ACCUMULATORS)
    loop = Loop(
        [
            f"%a = load {instruction.factor}, ptr %data",
            *(f"%first{n} = load volatile {total}, ptr %data" for n in chains),
        ],
        [f"%old{n} = phi {total} [%first{n}, %before], [%new{n}, %body]" for n in chains]
        + [f"%new{n} = {instruction.call(f'%old{n}')}" for n in chains],
        [f"store volatile {total} %new{n}, ptr %data" for n in chains],
    )
    seconds = shortest_time(lambda thread: loop(np.zeros(2 * LINE, np.uint8), count), threads)
    return 2 * instruction.products * ACCUMULATORS * count * threads / seconds


def bytes_a_second(megabytes: int, threads: int) -> float:
    """Each thread reads its own part over and over, at several places at once, as a matrix product does."""
    lines = (megabytes << 20) // (threads * STREAMS * LINE)
    body = []
    for n in range(STREAMS):
        body += [
            f"%line{n} = add i64 %i, {n * lines}",
            f"%address{n} = getelementptr <8 x i64>, ptr %data, i64 %line{n}",
            f"load volatile <8 x i64>, ptr %address{n}",
        ]
    loop, repeats = Loop([], body, []), max(2, 2048 // megabytes)
    parts = [np.ones((lines * STREAMS + 1) * LINE, np.uint8) for _ in range(threads)]

    def read(thread: int) -> None:
        for _ in range(repeats):
            loop(parts[thread], lines)

    return repeats * (megabytes << 20) / shortest_time(read, threads)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features()
    rates = {
        name: operations_a_second(instruction, arguments.threads)
        for name, instruction in INSTRUCTIONS.items()
        if features.get(instruction.feature)
    }
    bandwidths = {size: bytes_a_second(size, arguments.threads) for size in (8, 24, 48, 96, 256, 512)}
    if arguments.json:
        print(json.dumps({"operations_a_second": rates, "bytes_a_second_by_megabytes": bandwidths}, indent=1))
        return
    for name, rate in rates.items():
        print(f"{name:18} {rate / 1e9:6.0f} billion operations a second")
    for size, bandwidth in bandwidths.items():
        print(f"{f'reading {size} MB':18} {bandwidth / 1e9:6.0f} GB a second")


if __name__ == "__main__":
    main()
