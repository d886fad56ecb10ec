"""A small typed language for writing machine code from Python. Nothing outside this package calls LLVM."""

from webnn.compiler.dsl.emitter import Direction, Emitter, Index, Number, Pointer, Reg, Routine, Variable
from webnn.compiler.dsl.module import Module

__all__ = ["Direction", "Emitter", "Index", "Module", "Number", "Pointer", "Reg", "Routine", "Variable"]
