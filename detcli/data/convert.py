"""Writing a dataset in another format, with its images."""

import shutil
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from detcli.console import progress
from detcli.data.formats import WRITERS
from detcli.data.images import encode_image, is_plain, read_header, read_image
from detcli.data.table import Dataset, Table, default_ids, text_column
from detcli.data.tree import name_of, stem_of
from detcli.errors import UserError, suggest
from detcli.files import FreeNames, PathLike, staged_folder
from detcli.ops.boxes import to_xywh


def write_dataset(dataset: Dataset, to: str, out: PathLike) -> list[str]:
    """Write into the new or empty folder `out`. Returns what changed, or could not be held."""
    if to not in WRITERS:
        raise UserError(f"Cannot write the format '{to}'. {suggest(to, WRITERS)}")
    writer, out = WRITERS[to], Path(out).resolve()
    if out.exists() and (out.is_file() or any(out.iterdir()) or out == Path.cwd()):
        raise UserError(f"{out} is in use. Choose a new folder for --out.")
    refuse_inside(out, dataset)
    losses: dict[str, int] = {}
    stems = defaultdict[Path, FreeNames](lambda: FreeNames(joint="_"))
    splits = {}
    with staged_folder(out) as folder:
        for split, table in dataset.splits.items():
            table = _fit_to_format(table, to, writer.KEEPS, losses)
            images = folder / writer.image_folder(split)
            images.mkdir(parents=True, exist_ok=True)
            names = copy_images(table, images, stems[images], losses)
            splits[split] = replace(table, names=names)
        writer.write(splits, folder)
    return [f"{count:,} {what}" for what, count in losses.items() if count]


def refuse_inside(out: Path, dataset: Dataset) -> None:
    """Nothing is ever written into a dataset."""
    if any(map(out.resolve().is_relative_to, [dataset.path, *dataset.paths])):
        raise UserError(f"{out} lies inside the dataset. Choose a folder outside it.")


def _fit_to_format(table: Table, to: str, keeps: set[str], losses: dict[str, int]) -> Table:
    def lose(what: str, mask: np.ndarray) -> None:
        losses[what] = losses.get(what, 0) + int(mask.sum())

    unknown = (table.sizes <= 0).any(1) | ((table.files == "") & (to == "yolo"))
    if unknown.any():
        raise UserError(
            f"{table.names[np.argmax(unknown)]}: the image is missing or corrupt, and {to} cannot "
            "be written without it. If the images lie elsewhere, name their folder with --images."
        )
    if "area" not in keeps:
        lose(
            f"stored areas are not kept: {to} has none",
            ~np.isclose(table.area, table.xywh[:, 2:].prod(1)),
        )
    if "ids" not in keeps:
        lose(f"image ids are not kept: {to} has none", table.ids != default_ids(table.names))
        numbers = np.arange(len(table.classes)) + (to != "yolo")
        renumbered = np.array(table.category_ids, object) != numbers
        losses[f"category ids are renumbered: {to} has none"] = int(renumbered.sum())
    if "model_labelled" not in keeps:
        lose(f"model-labelled images pass for checked: {to} has no such mark", table.model_labelled)
    if to == "voc":
        lose("crowd boxes are marked difficult: voc has no crowds", table.crowd)
    if to == "yolo":
        lose("crowd boxes are left out: yolo cannot mark them", table.crowd)
        lose(
            "difficult boxes become ordinary: yolo cannot mark them", table.difficult & ~table.crowd
        )
        xywh = to_xywh(table.clipped)
        lose("boxes are clipped to their image", ~np.isclose(xywh, table.xywh, atol=1e-3).all(1))
        table = replace(table, xywh=xywh).select_boxes(~table.crowd)
    return table


def copy_images(table: Table, folder: Path, stems: FreeNames, losses: dict[str, int]) -> np.ndarray:
    """Copy the images under names whose stems are distinct, and return the names."""
    names = []
    for name, file in zip(progress(table.names, desc="Copying images"), table.files):
        name = name_of(file or name).encode(errors="replace").decode()
        # Many tools ignore EXIF, and would then see the labels on a photo that lies on its side.
        rotated = bool(file) and read_header(file).orientation != 1
        turned = rotated and is_plain(file)
        base, suffix = stem_of(name).strip().lstrip(".") or "image", Path(name).suffix
        suffix = ".png" if turned and suffix.lower() not in (".jpg", ".jpeg") else suffix
        stem = stems.take(base)
        names.append(stem + suffix)
        if turned:
            kind = ".png" if suffix == ".png" else ".jpg"
            (folder / names[-1]).write_bytes(encode_image(read_image(file)[0], kind, 97))
        elif file:
            shutil.copyfile(file, folder / names[-1])
        for what, happened in (
            ("images are renamed, as their names collide", stem != base),
            ("EXIF-rotated photos are saved upright", turned),
            ("images stay EXIF-rotated, to keep all their bits and bands", rotated and not turned),
            ("images were not found, so only their labels are written", not file),
        ):
            losses[what] = losses.get(what, 0) + happened
    return text_column(names)
