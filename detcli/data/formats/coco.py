"""COCO JSON: `images`, `categories`, and `annotations` whose `bbox` is `xywh` in pixels."""

import re
from collections import Counter
from contextlib import suppress
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from detcli.console import log
from detcli.data.formats.builder import Labels, Status, by_split
from detcli.data.formats.coco_shapes import upright_box
from detcli.data.formats.documents import json_keys
from detcli.data.formats.shapes import cvat_rotation
from detcli.data.table import Id, Problems, Table, text_column
from detcli.data.tree import Tree, name_of, stem_of
from detcli.errors import UserError
from detcli.files import read_json, write_json

NAME = "coco"
MODEL_MARK = (
    "model_labelled_by"  # a key of `info`, which makes `model_labelled` every image's default
)
MODEL, CORRECTED = "model", "corrected"  # a box's `source` in a model-labelled dataset
KEEPS = {"crowd", "difficult", "area", "ids", "model_labelled"}
JsonId = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)] | str
Side = Annotated[float, msgspec.Meta(ge=0, le=2**31)] | None
_ATTRIBUTES = attrgetter("attributes")


class Image(msgspec.Struct, gc=False):
    id: JsonId
    file_name: str = ""
    width: Side = None
    height: Side = None
    model_labelled: bool | None = None


class Attributes(msgspec.Struct, gc=False):
    difficult: Any = False
    rotation: Any = 0


class Annotation(msgspec.Struct, gc=False):
    image_id: JsonId
    category_id: JsonId
    bbox: tuple[float, float, float, float]
    area: float | None = None
    iscrowd: bool | float | None = False
    attributes: Attributes | list[Any] | str | None = None  # where CVAT puts its own


class LooseAnnotation(Annotation, kw_only=True):
    """Slower to parse, so only for files in which some `bbox` is not the object's box."""

    bbox: Any = None
    segmentation: msgspec.Raw = msgspec.Raw(b"null")


class Category(msgspec.Struct, gc=False):
    id: JsonId
    name: str | int


class Document(msgspec.Struct, gc=False):
    images: list[Image]
    categories: list[Category]
    annotations: list[Annotation] = []
    info: Any = None


class LooseDocument(Document):
    annotations: list[LooseAnnotation] = []  # type: ignore[assignment]


def find(tree: Tree) -> list[str]:
    """COCO files. One that is named like one counts too, so that a broken one is not skipped."""
    found, sure = [], False
    for file in tree.files(".json"):
        keys = ("images", "annotations", "categories", "bbox", "shapes", "caption")
        is_list, seen = json_keys(file, *keys)
        named = tree.given or re.search("(?i)instances|coco|annotations", name_of(file))
        named = named or re.fullmatch(r"(?i)(train|val|valid|test)\d*", stem_of(file))
        if not (is_list or "shapes" in seen) and (named or len(seen - {"caption"}) > 1):
            found.append(file)
            sure = sure or len(seen - {"caption"}) > 1 or not _is_other(file)
    if not sure:
        return []
    # COCO's own download holds captions and keypoints of the same images too.
    others = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")
    return [file for file in found if not name_of(file).startswith(others)] or found


def _is_other(file: str) -> bool:
    """Whether a file is sound JSON without COCO's keys. They may lie deep in a large file."""
    try:
        return not {"images", "categories"} <= read_json(file, dict[str, msgspec.Raw]).keys()
    except UserError:
        return False


def read(tree: Tree, files: list[str], problems: Problems) -> list[Labels]:
    """One table per file; of a file whose images lie in the folders of several splits, one each."""
    parts = []
    for file in files:
        part = _read_file(tree, file, problems)
        if part.split is None and not tree.given:
            splits = [tree.split_of(image) for image in part.table.files]
            if len({split for split, image in zip(splits, part.table.files) if image}) > 1:
                parts += by_split(part, splits)
                continue
        parts.append(part)
    return parts


def places_of(ids: list[Id]) -> dict[Id, int]:
    """Each id's place in the list; `7` and `"7"` find the same one."""
    places: dict[Id, int] = {}
    for place, value in enumerate(ids):
        if isinstance(value, int):
            places[str(value)] = place
        elif value.isdecimal() and len(value) < 20:
            places[int(value)] = place
    places.update((value, place) for place, value in enumerate(ids))
    return places


def column(rows: list[Any], field: str, dtype: Any = np.float64) -> np.ndarray:
    """(M,) values of one field."""
    return np.fromiter(map(attrgetter(field), rows), dtype, len(rows))


def box_column(rows: list[Any]) -> np.ndarray:
    """(M, 4) float64 values of `bbox`."""
    values = chain.from_iterable(map(attrgetter("bbox"), rows))
    return np.fromiter(values, np.float64, 4 * len(rows)).reshape(-1, 4)


def look_up(rows: list[Any], field: str, places: dict[Id, int]) -> np.ndarray:
    """(M,) places of the ids in one field. Raises `KeyError` with an id that has none."""
    ids = map(attrgetter(field), rows)
    return np.fromiter(map(places.__getitem__, ids), np.int64, len(rows))


def _read_file(tree: Tree, file: str, problems: Problems) -> Labels:
    document, xywh = _parse(file, problems)
    images, rows = document.images, document.annotations
    by_model = isinstance(document.info, dict) and bool(document.info.get(MODEL_MARK))
    marked = [by_model if i.model_labelled is None else i.model_labelled for i in images]
    if any(marked):
        log.info(
            f"note: {name_of(file)}: {sum(marked):,} of {len(marked):,} images are "
            "model-labelled, and nobody has checked them."
        )
    split = tree.split_of_labels(file)
    ids = [image.id for image in images]
    category_ids = [category.id for category in document.categories]
    places = {}
    for what, known in (("image", ids), ("category", category_ids)):
        if len(set(known)) < len(known):
            repeated = Counter(known).most_common(1)[0][0]
            raise UserError(f"{file}: the {what} id {repeated!r} is repeated. Make it unique.")
        try:
            places[what] = look_up(rows, f"{what}_id", places_of(known))
        except KeyError as error:
            raise UserError(
                f"{file}: an annotation has the {what}_id {error}, which the file does not list."
            ) from None
    names = [image.file_name.replace("\\", "/") for image in images]
    numeric = all(isinstance(value, int) for value in ids)
    table = Table(
        classes=_class_names(document.categories, places["category"], file, problems),
        category_ids=category_ids,
        names=text_column(name or str(value) for name, value in zip(names, ids)),
        files=text_column(tree.find_image(name, file, split) for name in names),
        sources=text_column([file] * len(names)),
        ids=np.array(ids, np.int64) if numeric else text_column(map(str, ids)),
        sizes=np.array([(i.width or 0, i.height or 0) for i in images], np.int64).reshape(-1, 2),
        image=places["image"],
        label=places["category"],
        xywh=xywh,
        area=column(rows, "area"),  # None becomes NaN
        crowd=column(rows, "iscrowd", bool),
        difficult=_difficult_column(rows),
        marks=np.zeros(len(names), np.int64),
        sealed=np.zeros(len(names), bool),
        model_labelled=np.array(marked, bool),
    )
    table = table.select_boxes(np.argsort(table.image, kind="stable"))
    nothing_found = table.model_labelled & (np.diff(table.starts) == 0)
    status = np.where(nothing_found, Status.NOTHING_FOUND, Status.LABELLED)
    return Labels(split, table, status=status)


def _parse(file: str, problems: Problems) -> tuple[Document, np.ndarray]:
    """The document, and the (M, 4) upright `xywh` box of each of its annotations."""
    with suppress(UserError):  # if the fault is not a `bbox`, the loose schema raises it again
        document: Document = read_json(file, Document)
        xywh = box_column(document.annotations)
        turned = any(map(_rotation, filter(None, map(_ATTRIBUTES, document.annotations))))
        if not turned and (xywh[:, 2] + xywh[:, 3]).all():
            return document, xywh
    loose: LooseDocument = read_json(file, LooseDocument)
    rows = []
    for number, row in enumerate(loose.annotations):
        place = f"{file}: annotations[{number}]"
        box = upright_box(row.bbox, row.segmentation, _rotation(row.attributes), place)
        if box is None:
            message = f"annotations[{number}] has no bbox and no segmentation; left out"
            problems.add("shapes without a box", file, message)
        else:
            rows.append(msgspec.structs.replace(row, bbox=box, area=row.area or None))
    loose.annotations = rows
    return loose, box_column(rows)


def _rotation(attributes: object) -> float:
    if isinstance(attributes, Attributes) and attributes.rotation:
        return cvat_rotation(attributes.rotation)
    return 0


def _difficult_column(rows: list[Annotation]) -> np.ndarray:
    """(M,) bool. Most files have no attributes at all."""
    if not any(map(_ATTRIBUTES, rows)):
        return np.zeros(len(rows), bool)
    return np.array([_difficult(row.attributes) for row in rows], bool)


def _difficult(attributes: object) -> bool:
    return isinstance(attributes, Attributes) and attributes.difficult in (1, "1", "true", "True")


def _class_names(
    categories: list[Category], label: np.ndarray, file: str, problems: Problems
) -> list[str]:
    """Distinct names. Roboflow's unused parent category often has the name of a real one."""
    names = [str(category.name).strip() or str(category.id) for category in categories]
    used = np.bincount(label, minlength=len(names)) > 0
    taken = set()
    for place in sorted(range(len(names)), key=lambda i: (not used[i], i if used[i] else -i)):
        if names[place] in taken:
            names[place] += f" ({categories[place].id})"
            if used[place]:
                problems.add("repeated class names", file, f"kept apart as '{names[place]}'")
        taken.add(names[place])
    return names


def document(table: Table) -> dict[str, Any]:
    """The table as a COCO document."""
    ids, by_model = table.ids.tolist(), table.model_labelled.tolist()
    images = zip(ids, table.names, table.sizes.tolist(), by_model)
    columns = (table.image, table.label, table.xywh, table.area, table.crowd, table.difficult)
    return {
        "info": {},
        "licenses": [],
        "images": [
            {"id": id_, "file_name": name, "width": width, "height": height}
            | ({"model_labelled": True} if marked else {})
            for id_, name, (width, height), marked in images
        ],
        "annotations": [
            {
                "id": number,
                "image_id": ids[image],
                "category_id": table.category_ids[label],
                "bbox": box,
                "area": area,
                "iscrowd": int(crowd),
                **({"attributes": {"difficult": True}} if difficult else {}),
                **({"source": MODEL} if by_model[image] else {}),
            }
            for number, (image, label, box, area, crowd, difficult) in enumerate(
                zip(*(values.tolist() for values in columns)), start=1
            )
        ],
        "categories": [
            {"id": id_, "name": name} for id_, name in zip(table.category_ids, table.classes)
        ],
    }


def image_folder(split: str) -> str:
    """Where a written dataset keeps the split's images."""
    return f"images/{split}"


def write(splits: dict[str, Table], folder: Path) -> None:
    """Write `annotations/instances_<split>.json`."""
    for split, table in splits.items():
        write_json(folder / "annotations" / f"instances_{split}.json", document(table))
