"""Rewrites from graph to graph. None knows a back end: what one can do arrives as data."""

from webnn.passes.decomposition import decompose
from webnn.passes.pipeline import optimize

__all__ = ["decompose", "optimize"]
