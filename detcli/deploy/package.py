"""The file that is shipped: padding before the network, NMS and calibration after it, the card."""

import msgspec
import numpy as np
import onnx
from onnx import helper, numpy_helper, parser

from detcli import __version__
from detcli.inference.card import Card

PADDING = """
padding (uint8[batch, height, width, 3] images) => (uint8[?, ?, ?, 3] padded)
<int64[4] multiples = {{1, {multiple}, {multiple}, 1}}, int64[4] none = {{0, 0, 0, 0}},
 uint8 grey = {{{pad}}}>
{{
    shape = Shape(images)
    negated = Neg(shape)
    lacking = Mod(negated, multiples)
    margins = Concat<axis = 0>(none, lacking)
    padded = Pad(images, margins, grey)
}}
"""
# The calibration is a sum of ramps over the logit, and so is its inverse. `rows` has an
# (image, class, box) for each detection; ranks count each image's detections, best first.
SELECTION = """
selection (float[1] score, float[1] iou, int64[1] max_detections)
=> (float[detections, 4] boxes, float[detections] scores, int64[detections] labels,
    int64[detections] image, float[detections] raw_scores)
<float one = {{1}}, int64[1] first = {{0}}, int64[1] second = {{1}}, int64 down = {{0}},
 int64 image_column = {{0}}, int64 class_column = {{1}}, int64[2] box_columns = {{0, 2}}>
{{
    {lowest}
    by_class = Transpose<perm = [0, 2, 1]>(all_scores)
    rivals = {rivals}
    kept = NonMaxSuppression(all_boxes, rivals, max_detections, iou, lowest)
    kept_scores = GatherND(rivals, kept)
    count = Shape(kept_scores)
    sorted_scores, order = TopK(kept_scores, count)
    sorted = Gather(kept, order)
    owners = Gather<axis = 1>(sorted, first)
    batch_size = Shape<end = 1>(all_scores)
    batch_scalar = Squeeze(batch_size)
    numbers = Range(down, batch_scalar, class_column)
    is_owner = Equal(owners, numbers)
    owned = Cast<to = 7>(is_owner)
    counts = CumSum(owned, down)
    rank_column = GatherElements<axis = 1>(counts, owners)
    ranks = Squeeze(rank_column, second)
    within = LessOrEqual(ranks, max_detections)
    rows = Compress<axis = 0>(sorted, within)
    raw_scores = Compress<axis = 0>(sorted_scores, within)
    places = Gather<axis = 1>(rows, box_columns)
    boxes = GatherND(all_boxes, places)
    image = Gather<axis = 1>(rows, image_column)
    {labels}
    {scores}
}}
"""
RAMPS = """
    {to}_rest = Sub(one, {of})
    {to}_odds = Div({of}, {to}_rest)
    {to}_logit = Log({to}_odds)
    {to}_column = Unsqueeze({to}_logit, second)
    {to}_above = Max({to}_column, {to}_starts)
    {to}_ramps = Min({to}_above, {to}_ends)
    {to}_parts = Mul({to}_ramps, {to}_slopes)
    {to}_sum = ReduceSum<keepdims = 0>({to}_parts, second)
    {to}_mapped = Sub({to}_offset, {to}_sum)
    {to}_inverse_odds = Exp({to}_mapped)
    {to}_inverse = Add(one, {to}_inverse_odds)
    {to} = Reciprocal({to}_inverse)
"""
# For each class alone, or for all together with each box's best class.
PER_CLASS = {
    "rivals": "Identity(by_class)",
    "labels": "labels = Gather<axis = 1>(rows, class_column)",
}
AGNOSTIC = {
    "rivals": "ReduceMax(by_class, second)",
    "labels": "best = ArgMax<axis = 2, keepdims = 0>(all_scores) labels = GatherND(best, places)",
}


def package(network: onnx.ModelProto, card: Card, with_nms: bool) -> bytes:
    """The whole file, around a traced `network`."""
    model = onnx.ModelProto()
    model.CopyFrom(network)
    graph, preprocessing = model.graph, card.preprocessing
    padding = parser.parse_graph(PADDING.format(**msgspec.structs.asdict(preprocessing)))
    padding.input[0].type.tensor_type.shape.dim[0].CopyFrom(
        graph.input[0].type.tensor_type.shape.dim[0]
    )
    parts = [padding, network.graph, *[_selection(card)] * with_nms]
    whole = helper.make_graph(
        [node for part in parts for node in part.node],
        "detector",
        [value for part in parts if part is not network.graph for value in part.input],
        parts[-1].output,
        [value for part in parts for value in part.initializer],
    )
    graph.CopyFrom(whole)
    model.producer_name, model.producer_version = "detcli", __version__
    helper.set_model_props(model, _metadata(card))
    return model.SerializeToString()


def _selection(card: Card) -> onnx.GraphProto:
    nms, calibration = card.config.model.nms, card.calibration
    graph = parser.parse_graph(
        SELECTION.format(
            lowest=RAMPS.format(to="lowest", of="score"),
            scores=RAMPS.format(to="scores", of="raw_scores"),
            **(AGNOSTIC if nms.agnostic else PER_CLASS),
        )
    )
    # An input that has an initializer is optional.
    values = {"score": [calibration.threshold], "iou": [1 if nms.type == "none" else nms.iou]}
    knots = np.array([calibration.raw, calibration.calibrated])
    for name, (x, y) in {"scores": knots, "lowest": knots[::-1]}.items():
        slopes = np.diff(y) / np.diff(x)
        values |= {f"{name}_starts": x[:-1], f"{name}_ends": x[1:], f"{name}_slopes": slopes}
        values[f"{name}_offset"] = [slopes @ x[:-1] - y[0]]
    arrays = {name: np.array(value, np.float32) for name, value in values.items()}
    arrays["max_detections"] = np.array([nms.max_detections], np.int64)
    graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in arrays.items())
    return graph


def _metadata(card: Card) -> dict[str, str]:
    """The card, and for other programs its main facts, each as JSON."""
    facts = {
        "card": card,
        "classes": card.classes,
        "size": card.preprocessing.size,
        "pixels": card.preprocessing.rule,
        "score": card.calibration.threshold,
        "nms": card.config.model.nms,
        "calibration": card.calibration,
    }
    return {name: msgspec.json.encode(value).decode() for name, value in facts.items()}
