"""A small typed language for writing machine code from Python. Nothing outside this package knows LLVM."""

from webnn.compiler.dsl.emitter import Emitter, Module, Routine, Variable
from webnn.compiler.dsl.values import Index, Number, Pointer, Reg

__all__ = ["Emitter", "Index", "Module", "Number", "Pointer", "Reg", "Routine", "Variable"]
