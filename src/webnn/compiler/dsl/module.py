"""Completes the emitter with the operations that are themselves written in the DSL."""

from webnn.compiler.dsl import casts, expansions
from webnn.compiler.dsl.emitter import BaseModule


class Module(BaseModule):
    cast = staticmethod(casts.cast)
    expand_fma = staticmethod(expansions.fma)
    expand_rounding = staticmethod(expansions.rounded)
