"""The graph after the network: from `network_boxes` and `network_scores` to a file's outputs.

If the file resizes, the graph before the network gives `scale` and `bounds`.
"""

import numpy as np
import onnx
from onnx import numpy_helper, parser

from detcli.inference.card import Card

# `rows` has an (image, class, box) for each detection; ranks count each image's, best first.
DETECTIONS = """
detections (float[1] score, float[1] iou, int64[1] max_detections)
=> (float[detections, 4] boxes, float[detections] scores, int64[detections] labels,
    int64[detections] image, float[detections] raw_scores)
<float origin = {{0}}, int64[1] first = {{0}}, int64[1] second = {{1}},
 int64 down = {{0}}, int64 image_column = {{0}}, int64 class_column = {{1}},
 int64[2] box_columns = {{0, 2}}>
{{
    {lowest}
    by_class = Transpose<perm = [0, 2, 1]>(network_scores)
    rivals = {rivals}
    kept = NonMaxSuppression(network_boxes, rivals, max_detections, iou, lowest)
    kept_scores = GatherND(rivals, kept)
    count = Shape(kept_scores)
    sorted_scores, order = TopK(kept_scores, count)
    sorted = Gather(kept, order)
    sorted_places = Gather<axis = 1>(sorted, box_columns)
    sorted_boxes = GatherND(network_boxes, sorted_places)
    owners = Gather<axis = 1>(sorted, first)
    batch_size = Shape<end = 1>(network_scores)
    batch_scalar = Squeeze(batch_size)
    numbers = Range(down, batch_scalar, class_column)
    is_owner = Equal(owners, numbers)
    owned = Cast<to = 7>(is_owner)
    counts = CumSum(owned, down)
    rank_column = GatherElements<axis = 1>(counts, owners)
    ranks = Squeeze(rank_column, second)
    within = LessOrEqual(ranks, max_detections)
    {final}
    rows = Compress<axis = 0>(sorted, shown)
    raw_scores = Compress<axis = 0>(sorted_scores, shown)
    boxes = Compress<axis = 0>(final_boxes, shown)
    image = Gather<axis = 1>(rows, image_column)
    {labels}
    {scores}
}}
"""
# As the predictor: back to the image's own pixels, clipped, and without those that are then empty.
RESTORED = """
    own_boxes = Mul(sorted_boxes, scale)
    past_origin = Max(own_boxes, origin)
    final_boxes = Min(past_origin, bounds)
    near, far = Split<axis = 1, num_outputs = 2>(final_boxes)
    box_sides = Sub(far, near)
    thinnest = ReduceMin<keepdims = 0>(box_sides, second)
    has_area = Greater(thinnest, origin)
    shown = And(within, has_area)
"""
AS_THEY_ARE = "final_boxes = Identity(sorted_boxes) shown = Identity(within)"
# For each class alone, or for all together with each box's best class.
PER_CLASS = {
    "rivals": "Identity(by_class)",
    "labels": "labels = Gather<axis = 1>(rows, class_column)",
}
AGNOSTIC = {
    "rivals": "ReduceMax(by_class, second)",
    "labels": """places = Gather<axis = 1>(rows, box_columns)
        best = ArgMax<axis = 2, keepdims = 0>(network_scores)
        labels = GatherND(best, places)""",
}
CANDIDATES = """
candidates () => (float[?, ?, 4] all_boxes, float[?, ?, ?] all_scores, float[?, ?, ?] raw_scores)
{{
    all_boxes = {boxes}
    raw_scores = Identity(network_scores)
    {scores}
}}
"""
# The calibration, or its inverse. All is elementwise, so that compilers fuse it into one pass.
CURVE = """
    {to}_one = Constant<value = float {{1}}>()
    {to}_tiny = Constant<value = float {{1e-30}}>()
    {to}_first = Constant<value = float {{{first}}}>()
    {to}_last = Constant<value = float {{{last}}}>()
    {to}_sum0 = Constant<value = float {{{offset}}}>()
    {to}_positive = Max({of}, {to}_tiny)
    {to}_rest = Sub({to}_one, {of})
    {to}_odds = Div({to}_positive, {to}_rest)
    {to}_log_odds = Log({to}_odds)
    {to}_logit = Clip({to}_log_odds, {to}_first, {to}_last)
    {hinges}
    {to}_inverse_odds = Exp({to}_sum{count})
    {to}_inverse = Add({to}_one, {to}_inverse_odds)
    {to} = Reciprocal({to}_inverse)
"""
HINGE = """
    {to}_knot{n} = Constant<value = float {{{knot}}}>()
    {to}_bend{n} = Constant<value = float {{{bend}}}>()
    {to}_past{n} = Max({to}_logit, {to}_knot{n})
    {to}_part{n} = Mul({to}_past{n}, {to}_bend{n})
    {to}_sum{next} = Sub({to}_sum{n}, {to}_part{n})
"""


def detections_graph(card: Card, resized: bool) -> onnx.GraphProto:
    """NMS and calibration: a row for each detection."""
    nms, calibration = card.config.model.nms, card.calibration
    graph = parser.parse_graph(
        DETECTIONS.format(
            lowest=_curve("score", "lowest", calibration.calibrated, calibration.raw),
            scores=_curve("raw_scores", "scores", calibration.raw, calibration.calibrated),
            final=RESTORED if resized else AS_THEY_ARE,
            **(AGNOSTIC if nms.agnostic else PER_CLASS),
        )
    )
    defaults: dict[str, np.ndarray] = {  # an input that has an initializer is optional
        "score": np.array([calibration.threshold], np.float32),
        "iou": np.array([1 if nms.type == "none" else nms.iou], np.float32),
        "max_detections": np.array([nms.max_detections], np.int64),
    }
    graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in defaults.items())
    return graph


def candidates_graph(card: Card, resized: bool) -> onnx.GraphProto:
    """Calibration alone: every box, with a score for each class."""
    knots = card.calibration.raw, card.calibration.calibrated
    text = CANDIDATES.format(
        boxes="Mul(network_boxes, scale)" if resized else "Identity(network_boxes)",
        scores=_curve("network_scores", "all_scores", *knots),
    )
    return parser.parse_graph(text)


def _curve(of: str, to: str, x: tuple[float, ...], y: tuple[float, ...]) -> str:
    """Nodes that map the scores `of` to the scores `to`, by straight lines between the logits x and
    y: `y[0] + sum(bend * (max(logit, knot) - knot))`, where a bend is a knot's change of slope."""
    bends = np.diff(np.diff(y) / np.diff(x), prepend=0)
    hinges = [
        HINGE.format(to=to, n=n, next=n + 1, knot=knot, bend=bend)
        for n, (knot, bend) in enumerate(zip(x, bends))
    ]
    ends = {"first": x[0], "last": x[-1], "offset": bends @ x[:-1] - y[0]}
    return CURVE.format(of=of, to=to, hinges="".join(hinges), count=len(hinges), **ends)
