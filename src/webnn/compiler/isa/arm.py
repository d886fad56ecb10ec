"""64-bit ARM."""

from webnn.compiler.isa.target import Intrinsic, Target


class Arm(Target):
    """The portable default on ARM."""

    required_features = frozenset({"neon"})
    triple = "aarch64-unknown-linux-gnu"
    llvm_settings = frozenset({"reserve-x18"})  # Apple and Microsoft keep that register for themselves.
    frame_pointer = "non-leaf"  # Apple requires one.
    vector_constraint = "w"
    pause = Intrinsic("llvm.aarch64.isb", ("i32 15",))


class Neon(Arm):
    name = "neon"
    optional_features = frozenset({"dotprod", "i8mm"})
    registers = 32
    has_fma = has_rounding = converts_float16 = has_saturating_casts = has_nan_extremes = True
    permute_bytes = Intrinsic("llvm.aarch64.neon.tbl2.v16i8")

    @property
    def byte_dot(self) -> Intrinsic | None:
        return Intrinsic("llvm.aarch64.neon.sdot.v4i32.v16i8") if "dotprod" in self.features else None

    @property
    def byte_matrix(self) -> Intrinsic | None:
        return Intrinsic("llvm.aarch64.neon.smmla.v4i32.v16i8") if "i8mm" in self.features else None
