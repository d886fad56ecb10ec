"""Completes the emitter with the operations that are themselves written in the DSL."""

from webnn.compiler.dsl import casts, expansions, registers
from webnn.compiler.dsl.emitter import BaseModule


class Module(BaseModule):
    cast = staticmethod(casts.cast)
    expand_fma = staticmethod(expansions.fma)
    expand_rounding = staticmethod(expansions.rounded)
    by_register = staticmethod(registers.by_register)
