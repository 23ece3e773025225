"""The box of a COCO annotation whose `bbox` is empty, absent or turned."""

from typing import Annotated, Any

import msgspec

from detcli.data.formats.shapes import bounding_box, turned_box
from detcli.errors import UserError

Xywh = tuple[float, float, float, float]
Side = Annotated[int, msgspec.Meta(gt=0, lt=2**31)]
Run = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]


class Mask(msgspec.Struct):
    """Run-length encoding (RLE). pycocotools trusts its input, so the types bound it."""

    size: tuple[Side, Side]
    counts: list[Run] | Annotated[str, msgspec.Meta(pattern=r"\A[0-o]*[0-O]\Z")]


def upright_box(bbox: Any, segmentation: msgspec.Raw, degrees: float, place: str) -> Xywh | None:
    """The `xywh` box around the object, or None if the annotation has no shape."""
    try:
        box: Xywh | None = msgspec.convert(bbox, Xywh, strict=False) if bbox else None
    except msgspec.ValidationError as error:
        raise UserError(f"{place}.bbox: {error}.") from None
    if box and any(box[2:]) and not degrees:
        return box
    try:
        outline = _outline_box(msgspec.json.decode(segmentation))
    except msgspec.ValidationError as error:
        raise UserError(f"{place}.segmentation: not polygons or RLE: {error}.") from None
    if outline or not box:  # an outline is stored as it lies, already turned
        return outline
    x1, y1, x2, y2 = turned_box((*box[:2], box[0] + box[2], box[1] + box[3]), degrees)
    return x1, y1, x2 - x1, y2 - y1


def _outline_box(segmentation: Any) -> Xywh | None:
    if not segmentation:
        return None
    if isinstance(segmentation, dict):
        from pycocotools import mask

        rle = msgspec.structs.asdict(msgspec.convert(segmentation, Mask, strict=False))
        if isinstance(rle["counts"], list):
            rle = mask.frPyObjects(rle, *rle["size"])
        x, y, width, height = mask.toBbox(rle).tolist()
        return (x, y, width, height) if width else None
    values = msgspec.convert(_flat(segmentation), list[float], strict=False)
    if len(values) % 2:
        raise msgspec.ValidationError("its points are not pairs of x and y")
    if not values:
        return None
    x1, y1, x2, y2 = bounding_box(values[0::2], values[1::2])
    return x1, y1, x2 - x1, y2 - y1


def _flat(values: Any) -> list[Any]:
    """Tools write a list of polygons, one bare polygon, or polygons of [x, y] points."""
    return [v for item in values for v in _flat(item)] if isinstance(values, list) else [values]
