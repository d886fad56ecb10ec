"""The host for a model that runs without Python: as a C library, or as WebAssembly.

Its code is the same for every model, and reads what is particular to one from a description. It gets memory and threads
from a `System`.
"""

from webnn.compiler.machine.standalone.description import describe
from webnn.compiler.machine.standalone.interface import emit_interface
from webnn.compiler.machine.standalone.records import MOST_AXES, TYPE_CODES, Status
from webnn.compiler.machine.standalone.weights import Weights

__all__ = ["MOST_AXES", "TYPE_CODES", "Status", "Weights", "describe", "emit_interface"]
