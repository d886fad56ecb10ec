"""The passes that suit every back end."""

from webnn.ir import Graph, rewrite
from webnn.passes.folding import FOLDING


def optimize(graph: Graph) -> Graph:
    """Folds, simplifies, and recognises the composites that exporters spell out."""
    return rewrite(graph, FOLDING, "fold")
