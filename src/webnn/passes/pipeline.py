"""The passes that suit every back end."""

from webnn import ops
from webnn.ir import Graph, rewrite
from webnn.passes.folding import FOLDING
from webnn.passes.pushdown import push_selections
from webnn.passes.quantization import QUANTIZATION
from webnn.passes.recognize import RECOGNITION
from webnn.passes.recognize_attention import attention
from webnn.passes.recognize_exported import EXPORTED
from webnn.passes.simplify import SIMPLIFICATION, expand_power


def optimize(graph: Graph, *, keep_quantization: bool = False) -> Graph:
    """Folds, simplifies, and recognises the composites that exporters spell out.

    `keep_quantization` leaves pairs of quantise and dequantise nodes as they are, for a runtime that fuses them itself.
    Such a runtime may lack operators too, so slices and gathers move only where they need no others.
    """
    quantization = () if keep_quantization else QUANTIZATION
    graph = rewrite(graph, (*FOLDING, *quantization, *SIMPLIFICATION, *RECOGNITION, *EXPORTED, attention), "optimize")
    # Powers wait until recognition is over, because its patterns spell them as exporters do.
    if any(node.operator is ops.pow for node in graph.walk()):
        graph = rewrite(graph, (*FOLDING, expand_power), "powers")
    return push_selections(graph, cautiously=keep_quantization)
