"""Instruction sets: what each can do, what LLVM calls it, and how kernels are tuned for it.

`Target` is the portable default, and each set is a subclass that states only what it has beyond that. They hold data
and emit nothing, so a warm start imports them without the DSL. No other package names a set, a feature or an intrinsic
of one processor.
"""

from webnn.compiler.isa.detection import NAMES, available_instruction_sets, foreign_target, host_target, is_native
from webnn.compiler.isa.target import Intrinsic, Target

__all__ = ["NAMES", "Intrinsic", "Target", "available_instruction_sets", "foreign_target", "host_target", "is_native"]
