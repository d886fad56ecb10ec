"""A pass over the finished plan, which lets each matrix product prefetch for the next."""

from dataclasses import replace

from webnn.compiler.kernel import Word
from webnn.compiler.kernels.product import Following, Prepacked, Product
from webnn.compiler.plan import Launch, Plan
from webnn.ir import dims


def chain_prefetches(plan: Plan) -> None:
    """Tells each product of the next one's weights, so that memory does not idle from one to the other."""
    products = [
        (step, step.kernel, step.kernel.right.buffer)
        for step in plan.steps
        if isinstance(step, Launch) and isinstance(step.kernel, Product) and isinstance(step.kernel.right, Prepacked)
    ]
    for (step, kernel, _), (_, _, weights) in zip(products, products[1:] + products[:1]):
        share_bytes = dims.evaluate(weights.size, {}) * weights.dtype.itemsize // plan.threads
        step.kernel = replace(kernel, following=Following(Word(weights), Word(share_bytes)))
