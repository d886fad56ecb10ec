"""The passes that suit every back end."""

from webnn.ir import Graph, rewrite
from webnn.passes.folding import FOLDING
from webnn.passes.quantization import QUANTIZATION


def optimize(graph: Graph, *, keep_quantization: bool = False) -> Graph:
    """Folds, simplifies, and recognises the composites that exporters spell out.

    `keep_quantization` leaves pairs of quantise and dequantise nodes as they are, for a runtime that fuses them itself.
    """
    return rewrite(graph, (*FOLDING, *(() if keep_quantization else QUANTIZATION)), "fold")
