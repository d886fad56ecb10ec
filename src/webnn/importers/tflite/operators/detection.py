"""What follows a detector: decoding its boxes, and suppressing those that overlap a better one."""

from collections.abc import Sequence

from flatbuffers import flexbuffers

from webnn import ops
from webnn.errors import InvalidModelError, NotSupportedError
from webnn.importers import static
from webnn.importers.shaping import gathered, unsqueezed
from webnn.importers.suppression import surviving_boxes
from webnn.importers.tflite.node import TfliteNode, converts
from webnn.ir import Constant, Value, dims
from webnn.ir.types import float32, int32

_DETECTION_OPTIONS = (
    "max_detections", "max_classes_per_detection", "num_classes", "nms_score_threshold", "nms_iou_threshold",
    "y_scale", "x_scale", "h_scale", "w_scale",
)  # fmt: skip


@converts("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(node: TfliteNode) -> Sequence[Value]:
    """The results are padded with zeros to the limit, and the last says how many count."""
    with_scores = node.operation.kind.endswith("5")
    if with_scores and node.numbers(5) != [0]:
        raise NotSupportedError("soft suppression is not supported")
    limit, scores = node.size(2), ops.along(node[1], 2, 3)
    # Here an overlap that equals the threshold suppresses too, so the threshold moves down by one step.
    overlap = static.scalar(node[3]) * (1 - 2**-24)
    *_, kept = surviving_boxes(
        unsqueezed(node[0], 0), scores, scores > static.scalar(node[4]), static.as_scalar(limit), overlap
    )
    columns = [ops.cast(kept, int32), *[gathered(node[1], kept)] * with_scores]
    return [*(ops.lengthen(column, 0, limit) for column in columns), ops.size_as(kept.shape[0], int32)]


def _corners(offsets: Value, anchors: Value, scales: Sequence[float]) -> Value:
    """Both tensors have a row of y, x, height and width for each box."""
    shift, stretch = ops.split(ops.slice_axis(offsets, 1, 0, 4) / Constant.of(scales, float32), 2, axis=1)
    origin, size = ops.split(anchors, 2, axis=1)
    centre, half = shift * size + origin, ops.exp(stretch) * size * 0.5
    return ops.concat([centre - half, centre + half], 1)


@converts("TFLite_Detection_PostProcess (custom)")
def detection_post_process(node: TfliteNode) -> Sequence[Value]:
    """Gives the boxes, classes and scores of the best detections in one image, padded with zeros, and their number."""
    options = flexbuffers.Loads(node.operation.custom_options)
    if missing := [name for name in _DETECTION_OPTIONS if not isinstance(options, dict) or name not in options]:
        raise InvalidModelError(f"its options lack {', '.join(missing)}")
    limit, classes, for_each_class = options["max_detections"], options["num_classes"], options.get("use_regular_nms")
    if options["max_classes_per_detection"] != 1:
        raise NotSupportedError("more than one class for a detection is not supported")
    offsets, scores = (ops.reshape(node.real(index), node[index].shape[1:]) for index in (0, 1))
    boxes = _corners(offsets, node.real(2), [options[f"{name}_scale"] for name in "yxhw"])
    scores = ops.slice_axis(scores, 1, scores.shape[1] - classes, classes)  # The background comes first.
    ranked = ops.transpose(scores if for_each_class else ops.reduce_max(scores, axes=[1], keep_dimensions=True))
    _, kind, box = surviving_boxes(
        unsqueezed(boxes, 0),
        unsqueezed(ranked, 0),
        unsqueezed(ranked, 0) >= options["nms_score_threshold"],
        static.as_scalar(options.get("detections_per_class", 100) if for_each_class else limit),
        Constant.of(options["nms_iou_threshold"], float32),
    )
    found = ops.gather_nd(ranked, ops.concat([unsqueezed(kind, 1), unsqueezed(box, 1)], 1), rule=ops.IndexRule.VALID)
    count = dims.minimum(found.shape[0], limit)
    best, order = ops.top_k(found, count)
    box = gathered(box, order)
    kind = gathered(kind, order) if for_each_class else ops.arg_max(gathered(scores, box), 1)
    columns = gathered(boxes, box), ops.cast(kind, float32), best
    return [
        *(unsqueezed(ops.lengthen(column, 0, limit), 0) for column in columns),
        unsqueezed(ops.size_as(count, float32), 0),
    ]
