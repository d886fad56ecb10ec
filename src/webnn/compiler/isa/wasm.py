"""32-bit WebAssembly. An engine compiles it again, for a processor that may have as few as 16 vector registers."""

from collections.abc import Mapping
from typing import ClassVar

from webnn.compiler.isa.target import Intrinsic, Target
from webnn.compiler.isa.tuning import Tuning
from webnn.ir.types import DataType, float32, float64

MOST_BYTES = (1 << 32) - (1 << 24)
"""The rest of the memory is for stacks and the model's description."""
WAIT_WHILE_EQUAL = "llvm.wasm.memory.atomic.wait64"
NOTIFY = "llvm.wasm.memory.atomic.notify"


class Simd128(Target):
    """What every current browser runs."""

    name = "simd128"
    required_features = frozenset(
        {"simd128", "atomics", "bulk-memory", "mutable-globals", "nontrapping-fptoint", "sign-ext"}
    )
    tuning = Tuning(
        widest_float_tile=4,
        widens_panels=True,
        rows_that_hide_memory=1 << 62,  # The weights are downloaded, so they are always as narrow as they can be.
        most_winograd_bytes=4 << 20,
        skips_zeros=True,
        sums_in_flight=6,
        tabulates_functions=False,
        rounds_polynomials_once=False,
        spins_before_sleep=400_000,  # There is no pause, so a spin takes about a cycle.
    )
    triple = "wasm32-unknown-unknown"
    llvm_cpu = "mvp"
    has_elf_objects = False
    relocation_model = "static"
    most_bytes = MOST_BYTES
    vector_constraint = None
    has_prefetch = False
    has_rounding = has_saturating_casts = True
    misreads_comparisons = True
    pseudo_extremes: ClassVar[Mapping[tuple[str, DataType], Intrinsic]] = {
        (which, dtype): Intrinsic(f"llvm.wasm.p{which}.{suffix}")
        for which in ("min", "max")
        for dtype, suffix in ((float32, "v4f32"), (float64, "v2f64"))
    }
    select_bytes = Intrinsic("llvm.wasm.swizzle")
    short_pairs = Intrinsic("llvm.wasm.dot")

    def most_rows(self, vectors: int) -> int:
        """V8 keeps two registers for itself, and may do all the loads of a step before its first multiplication."""
        return (self.registers - 2 - vectors) // (vectors + 1)


class RelaxedSimd(Simd128):
    """For an engine whose relaxed multiply-add is fused, which the loader tests. Weights lie as for `Simd128`."""

    name = "relaxed-simd"
    required_features = Simd128.required_features | {"relaxed-simd"}
    has_fma = True
    small_byte_dot = Intrinsic("llvm.wasm.relaxed.dot.i8x16.i7x16.add.signed", (2, 1, 0))
    fused: ClassVar[Mapping[DataType, Intrinsic]] = {
        float32: Intrinsic("llvm.wasm.relaxed.madd.v4f32"),
        float64: Intrinsic("llvm.wasm.relaxed.madd.v2f64"),
    }


TARGETS = {kind.name: kind(kind.required_features, "wasm") for kind in (RelaxedSimd, Simd128)}
"""Best first."""
