"""The types and the values of a node's attributes."""

from functools import lru_cache
from typing import Any

from webnn.errors import InvalidModelError
from webnn.importers.onnx.protos import AttributeProto

_FIELDS = {
    "FLOAT": "f", "INT": "i", "STRING": "s", "TENSOR": "t", "GRAPH": "g", "SPARSE_TENSOR": "sparse_tensor",
    "TYPE_PROTO": "tp",
}  # fmt: skip

_COMMON_NAMES = {
    "INT": """align_corners allowzero antialias axis batch_dims block_size blocksize ceil_mode center_point_box
        count_include_pad detect_negative detect_positive dtype end exclude_outside exclusive fmod group hidden_size
        input_forget interleaved inverse is_causal k keepdims kv_num_heads largest layout linear_before_reset new_axis
        noop_with_empty_axes num_groups num_heads num_outputs num_scan_inputs onesided output_dtype p q_num_heads
        qk_matmul_output_mode reverse rotary_embedding_dim saturate select_last_index size sorted spatial start
        stash_type storage_order to training_mode transA transB upper value_int""",
    "FLOAT": """alpha beta bias clip cubic_coeff_a epsilon extrapolation_value gamma high low max mean min momentum
        ratio scale softcap value_float""",
    "STRING": """approximate auto_pad coordinate_transformation_mode direction equation keep_aspect_ratio_policy mode
        nearest_mode padding_mode reduction""",
    "INTS": """axes dilations ends kernel_shape output_padding output_shape pads perm shape split starts strides
        value_ints""",
    "FLOATS": "scales value_floats",
    "STRINGS": "activations",
    "GRAPH": "body else_branch then_branch",
    "TENSOR": "value",
}
USUAL_TYPES = {name: type for type, names in _COMMON_NAMES.items() for name in names.split()}
"""They spare most models the schemas, for which the whole `onnx` package must be imported."""
_LAST_UNUSUAL_OPSET = {"Cast": 5, "GlobalLpPool": 1, "LpPool": 1, "Pad": 10}


def has_usual_types(op_type: str, opset: int) -> bool:
    return opset > _LAST_UNUSUAL_OPSET.get(op_type, 0)


def value_of(attribute: AttributeProto, name: str, op_type: str, opset: int, domain: str) -> Any:
    """Raises if the operator's schema has another type for the attribute `name`."""
    given = AttributeProto.AttributeType.Name(attribute.type)
    is_usual = not domain and given == USUAL_TYPES.get(name) and has_usual_types(op_type, opset)
    if not is_usual and (wanted := _types_in_schema(op_type, opset, domain).get(name, given)) != given:
        raise InvalidModelError(f"the attribute {name} has the type {given}, but must have {wanted}")
    if attribute.ref_attr_name:
        raise InvalidModelError(f"the attribute {name} refers to one of a function, but is in none")
    if given == "UNDEFINED":
        return None
    return getattr(attribute, _FIELDS[given]) if given in _FIELDS else list(getattr(attribute, given.lower()))


@lru_cache(maxsize=1024)
def _types_in_schema(op_type: str, opset: int, domain: str) -> dict[str, str]:
    if domain and not domain.startswith("ai.onnx"):
        return {}
    from onnx import defs

    known: Any = defs.get_schema(op_type, opset, domain).attributes if defs.has(op_type, opset, domain) else {}
    return {name: attribute.type.name for name, attribute in known.items()}
