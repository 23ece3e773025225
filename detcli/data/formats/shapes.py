"""The upright `xyxy` box around a shape. Angles are degrees, clockwise on the screen."""

import math
from collections.abc import Sequence

Box = tuple[float, float, float, float]


def bounding_box(xs: Sequence[float], ys: Sequence[float]) -> Box:
    """The box around some points."""
    return min(xs), min(ys), max(xs), max(ys)


def joined_box(*boxes: Sequence[float]) -> Box:
    """The box around several boxes."""
    x1, y1, x2, y2 = zip(*boxes)
    return bounding_box(x1 + x2, y1 + y2)


def turned_box(box: Box, degrees: float, pivot: tuple[float, float] | None = None) -> Box:
    """The box around `box` once it is turned about `pivot`, or else about its centre."""
    if not degrees:
        return box
    px, py = pivot or ((box[0] + box[2]) / 2, (box[1] + box[3]) / 2)
    cos, sin = _cos_sin(degrees)
    corners = [(x - px, y - py) for x in box[0::2] for y in box[1::2]]
    return bounding_box(
        [px + x * cos - y * sin for x, y in corners], [py + x * sin + y * cos for x, y in corners]
    )


def ellipse_box(x: float, y: float, rx: float, ry: float, degrees: float = 0) -> Box:
    """The box around an ellipse with the centre (x, y), turned about that centre."""
    cos, sin = _cos_sin(degrees)
    across, down = math.hypot(rx * cos, ry * sin), math.hypot(rx * sin, ry * cos)
    return x - across, y - down, x + across, y + down


def cvat_rotation(value: object) -> float:
    """The angle in the attribute `rotation` of CVAT's COCO and VOC exports. A user's own attribute
    of that name, such as `left`, gives 0."""
    try:
        degrees = float(str(value or 0).replace(",", "."))
    except ValueError:
        return 0
    return degrees if math.isfinite(degrees) else 0


def _cos_sin(degrees: float) -> tuple[float, float]:
    """Rounded, so that a quarter turn leaves whole pixels whole."""
    radians = math.radians(degrees)
    return round(math.cos(radians), 15), round(math.sin(radians), 15)
