"""Says in the trade's words what each launch computes, and which kernel each heavy node got."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from webnn import ops
from webnn.compiler import kernels, operators
from webnn.compiler.kernels.site import known_array
from webnn.compiler.loops.formulas import REDUCERS
from webnn.compiler.loops.nest import Nest
from webnn.compiler.plan import Launch, Plan
from webnn.ir import Builder, Declined, Dim, Node, Results, Rule, Trait, operators_with
from webnn.ir.choices import ASCII_SIGNS, KernelChoice
from webnn.ir.types import float32

_MOST_PARTS = 6
_MATMULS = (ops.matmul, operators.narrow_matmul, ops.matmul_n_bits, ops.matmul_blocks)
_CONVOLUTIONS = (ops.convolution, operators.narrow_convolution, operators.planar_convolution)
_MOVEMENTS = (*operators_with(Trait.VIEW), ops.cast, ops.dimensions, ops.iota)
"""These are mentioned only in a kernel that does nothing else."""
_MADE_OF_LOOPS = (ops.concat, ops.scatter_elements, ops.scatter_nd, *REDUCERS)
"""These launch loops of their own. A loop that any other node launches for itself only copies."""


def noting_origins(plan: Plan, rule: Rule) -> Rule:
    """`rule`, but it records which composite each node that it makes is a part of. The outermost one counts."""

    @functools.wraps(rule.rewrite)
    def rewrite(node: Node) -> Results | Declined | None:
        if node.operator.decomposition is None or node.operator in operators.MARKERS:
            return rule.rewrite(node)
        nodes = Builder.active().nodes
        first = len(nodes)
        outcome = rule.rewrite(node)
        for part in nodes[first:]:
            if part.outputs and part.operator not in operators.MARKERS:
                for method, reason in plan.declined.get(_origin(plan, part), {}).items():
                    plan.decline(node, method, reason)
                plan.origins[part.outputs[0]] = node
        return outcome

    return Rule(rule.operators, rewrite)


def describe_launches(plan: Plan) -> tuple[KernelChoice, ...]:
    """Gives each launch its description, and lists the heavy nodes."""
    choices = {}
    for launch in plan.launches:
        if _is_copy(launch):
            launch.description = "copy"
            continue
        launch.description = _description(plan, launch)
        for node in launch.nodes:
            origin = _origin(plan, node)
            if node.operator in kernels.TUNED_KERNELS or origin in plan.declined:
                declined = plan.declined.get(origin, {}) | plan.declined.get(node, {})
                if reason := kernels.reason_declined(node):
                    declined.setdefault("tuned kernel", reason)
                kernel = launch.description.translate(ASCII_SIGNS)
                choices[origin, kernel] = KernelChoice(origin.operator.name, origin.label, kernel, declined)
    return tuple(choices.values())


def _origin(plan: Plan, node: Node) -> Node:
    return plan.origins.get(node.outputs[0], node) if node.outputs else node


def _is_copy(launch: Launch) -> bool:
    is_for_another = not launch.names_its_nodes and not any(node.operator in _MADE_OF_LOOPS for node in launch.nodes)
    return isinstance(launch.kernel, Nest) and is_for_another


def _description(plan: Plan, launch: Launch) -> str:
    """One part for each heavy node, each composite and each other node that does arithmetic."""
    heavy = [node for node in launch.nodes if node.operator in kernels.TUNED_KERNELS]
    heavy_origins = {_origin(plan, node) for node in heavy}
    parts: dict[Node, str] = {}
    for node in launch.nodes:
        origin = _origin(plan, node)
        if node in heavy:
            method = "plain loop" if isinstance(launch.kernel, Nest) else launch.kernel.method
            parts[node] = _heavy_name(node, method if node is heavy[-1] else "")
        elif parts and next(reversed(parts)) in heavy and _adds_constants(node):
            parts[node] = "bias"
        elif origin not in heavy_origins and node.operator not in _MOVEMENTS:
            parts[origin] = _name(origin)
    names = list(parts.values())
    if not names:  # A cast that only prepares an operand would give a composite's name to next to none of its work.
        moves = (node if node.operator is ops.cast else _origin(plan, node) for node in launch.nodes)
        names = list(dict.fromkeys(map(_name, moves)))
    if len(names) > _MOST_PARTS:
        names[_MOST_PARTS - 1 :] = [f"{len(names) - _MOST_PARTS + 1} more"]
    return _qualified(" + ".join(names), [] if heavy else [launch.kernel.method])


def _adds_constants(node: Node) -> bool:
    return node.operator is ops.add and any(known_array(x) is not None and x.type.size != 1 for x in node.operands)


def _name(node: Node) -> str:
    if node.operator is ops.pool:
        return f"{node['kind']} pool {_times(node['window'])}"
    if node.operator is operators.recurrent_states:
        return f"{node['cell'].partition('_')[0]} of {node.output.shape[-1]} units"
    if node.operator is operators.planar_max_pool:
        return f"max pool {_times(node['window'])}"
    if node.operator is operators.extend_in_place:
        return "extend cache in place"
    return node.operator.name.replace("normalization", "norm").replace("_", " ")


def _heavy_name(node: Node, method: str) -> str:
    if node.operator not in (*_MATMULS, *_CONVOLUTIONS):
        return _qualified(_name(node), [method])
    dtype = node.operands[0].dtype
    number_format = "" if dtype is float32 else str(dtype)
    if node.operator is ops.matmul_n_bits:
        number_format = f"{node['bits']}-bit weights"
    elif node.operator is ops.matmul_blocks:
        number_format = f"{node['format']} weights"
    if node.operator in _MATMULS:
        name = f"matmul {_times([_terms(node, node['a'].shape[-1]), node.output.shape[-1]])}"
    else:
        (features, channels, *window), groups = node["filter"].shape, node.arguments.get("groups", 1)
        kind = "conv"
        if groups > 1:
            kind = "depthwise conv" if channels == 1 else "grouped conv"
        name = f"{kind} {_times(window)} {_terms(node, channels) * groups}→{features}"
    return _qualified(name, [number_format, method])


def _terms(node: Node, length: Dim) -> Dim:
    """Without the scales that lie among them."""
    block: int = node.arguments.get("block", 0)
    return length // (block + 2) * block if block else length


def _times(sizes: Iterable[object]) -> str:
    return "×".join(map(str, sizes))


def _qualified(name: str, remarks: list[str]) -> str:
    return f"{name} ({', '.join(filter(None, remarks))})" if any(remarks) else name
