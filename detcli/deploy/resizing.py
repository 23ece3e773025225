"""The graph before the network: from `images` of any size to the letterbox, `padded`.

Sizes here are (height, width). The names of values are shared with the graphs that follow.
"""

import onnx
from onnx import parser
from PIL.Image import Resampling

from detcli.inference.preprocess import Preprocessing

READY = "ready (uint8[?, ?, ?, 3] images) => (uint8[?, ?, ?, 3] padded) {padded = Identity(images)}"
LETTERBOX = """
letterbox (uint8[batch, height, width, 3] images {size_input}) => (uint8[?, ?, ?, 3] padded)
<int64[1] size = {{{size}}}, int64[1] zero = {{0}}, int64[1] unit = {{1}}, int64[2] two = {{2, 2}},
 int64[1] three = {{3}}, int64[4] xyxy = {{1, 0, 1, 0}}, int64[1] shorter_limit = {{{shorter}}},
 int64[4] multiples = {{1, {multiple}, {multiple}, 1}}, int64[4] none = {{0, 0, 0, 0}},
 uint8 grey = {{{pad}}}>
{{
    {resizing}
    shape = Shape(resized)
    negated = Neg(shape)
    lacking = Mod(negated, multiples)
    margins = Concat<axis = 0>(none, lacking)
    padded = Pad(resized, margins, grey)
}}
"""
# As `Preprocessing.fitted`.
FITTED = """
    longer = ReduceMax(own)
    {most}
    own_real = Cast<to = 11>(own)
    most_real = Cast<to = 11>(most)
    longer_real = Cast<to = 11>(longer)
    ratio = Div(most_real, longer_real)
    scaled = Mul(own_real, ratio)
    rounded = Round(scaled)
    whole = Cast<to = 7>(rounded)
    target = Max(whole, unit)
"""
SHORTER_LIMITED = """
    shorter = ReduceMin(own)
    product = Mul(shorter_limit, longer)
    allowed = Div(product, shorter)
    most = Min(size, allowed)
"""
STRETCHED = "target = Concat<axis = 0>(size, size)"
# A `size` of 0 leaves the images as they are. `scale` and `bounds` (4,) take `xyxy` boxes back to
# the pixels of `images`, and clip them.
RESIZING = """
    own = Shape<start = 1, end = 3>(images)
    {fitted}
    is_off = Equal(size, zero)
    fitted = Where(is_off, own, target)
    own_corners = Gather(own, xyxy)
    fitted_corners = Gather(fitted, xyxy)
    bounds = Cast<to = 1>(own_corners)
    fitted_bounds = Cast<to = 1>(fitted_corners)
    scale = Div(bounds, fitted_bounds)
    batch_count = Shape<end = 1>(images)
    wanted = Concat<axis = 0>(batch_count, fitted, three)
    gaps = Sub(own, fitted)
    gap = ReduceL1<keepdims = 0>(gaps)
    differs = Cast<to = 9>(gap)
    resized = If(differs) <
        then_branch = resize () => (uint8[?, ?, ?, 3] result) {{ {filter} }},
        else_branch = keep () => (uint8[?, ?, ?, 3] same) {{ same = Identity(images) }}>
"""
# As `data.images.resize`: halve while both sides are twice too long, and then interpolate.
HALVING = """
    pixels = Cast<to = 1>(images)
    ratios = Div(own, fitted)
    least = ReduceMin<keepdims = 0>(ratios)
    one_time = Squeeze(unit)
    is_large = Greater(least, one_time)
    small = Loop(least, is_large, pixels) <body = halve
        (int64 step, bool going, float[?, ?, ?, 3] large) => (bool again, float[?, ?, ?, 3] half) {
            sides = Shape<start = 1, end = 3>(large)
            half_sides = Div(sides, two)
            half_shape = Concat<axis = 0>(batch_count, half_sides, three)
            half = Resize<mode = "linear">(large, , , half_shape)
            half_ratios = Div(half_sides, fitted)
            half_least = ReduceMin<keepdims = 0>(half_ratios)
            again = Greater(half_least, one_time)
        }>
    smooth = Resize<mode = "linear">(small, , , wanted)
    levels = Round(smooth)
    result = Cast<to = 2>(levels)
"""
# As Pillow, which hub models were trained with.
ANTIALIASED = """result = Resize<mode = "{mode}", antialias = 1, exclude_outside = 1,
    cubic_coeff_a = -0.5>(images, , , wanted)"""


def letterbox_graph(preprocessing: Preprocessing, resize: bool) -> onnx.GraphProto:
    """Pads the images. With `resize` it first resizes them, and gives `scale` and `bounds` too."""
    if preprocessing.shape and not resize:
        return parser.parse_graph(READY)
    text = LETTERBOX.format(
        size_input=", int64[1] size" if resize else "",
        size=preprocessing.size,
        shorter=preprocessing.shorter or 0,
        # A fixed shape that is resized to is a square.
        multiple=preprocessing.shape[0] if preprocessing.shape else preprocessing.multiple,
        pad=preprocessing.pad,
        resizing=_resizing(preprocessing) if resize else "resized = Identity(images)",
    )
    return parser.parse_graph(text)


def _resizing(preprocessing: Preprocessing) -> str:
    most = SHORTER_LIMITED if preprocessing.shorter else "most = Identity(size)"
    fitted = STRETCHED if preprocessing.square == "stretched" else FITTED.format(most=most)
    if preprocessing.filter is None:
        return RESIZING.format(fitted=fitted, filter=HALVING)
    sharp = preprocessing.filter in (Resampling.BICUBIC, Resampling.LANCZOS)
    antialiased = ANTIALIASED.format(mode="cubic" if sharp else "linear")
    return RESIZING.format(fitted=fitted, filter=antialiased)
