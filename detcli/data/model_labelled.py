"""A COCO dataset that a model labels batch by batch, and that the user may edit in between.

A ledger records what was written for each photo, so that whatever differs is known to be an edit.
"""

import hashlib
import os
import shutil
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from detcli.console import log, progress
from detcli.data.classes import match_classes
from detcli.data.convert import copy_images
from detcli.data.formats import coco
from detcli.data.images import ImageError, encode_image, read_header, read_image
from detcli.data.review import IMAGES, Json, boxes_by_image, doubt, listed_doubts, review_files
from detcli.data.table import Id, Table
from detcli.data.tree import name_of, stem_of
from detcli.files import FreeNames, read_json, write_file, write_json

ANNOTATIONS, LEDGER = "annotations/instances_train.json", ".labelled.json"


class _Photo(msgspec.Struct, gc=False):
    """What was written for one image."""

    content: str  # a digest of the source file, by which it is known wherever it moves
    source: str = ""  # a digest of its path and stamp, which saves reading it again
    boxes: str = ""  # a digest of its annotations; empty if they are not known to be the model's
    score: float | None = None  # the threshold that was asked for; None for the model's own
    doubt: float = 0
    unlisted: bool = False  # the annotation file that listed it was deleted


class _Ledger(msgspec.Struct):
    photos: dict[str, _Photo] = {}  # by name in the dataset
    adding: list[str] = []  # the photos of a batch that may not have reached the annotations
    categories: dict[str, Id] = {}  # the id that each class was given
    files: dict[str, str] = {}  # digests of the review files


class ModelLabelled:
    """The dataset in `folder`. `written` are digests of its annotations from before the ledger."""

    def __init__(self, folder: Path, written: Collection[str] = ()) -> None:
        self.folder, self.images = folder, folder / IMAGES
        self._read_annotations()
        if (folder / LEDGER).exists():
            self.ledger: _Ledger = read_json(folder / LEDGER, _Ledger)
            self._undo_unfinished()
            if not (folder / ANNOTATIONS).exists():
                self._start_afresh()
        else:
            self.ledger = self._first_ledger(written)
        self._save_ledger()
        photos = self.ledger.photos.items()
        self.by_source = {photo.source: name for name, photo in photos}
        self.by_content = {photo.content: name for name, photo in photos}
        self.known: dict[str, tuple[str | None, str]] = {}  # each file's name here, and content

    def pending(self, files: Sequence[str], score: float | None) -> list[str]:
        """The files that are new, or whose labels are unedited and were made at another `score`."""
        self.known = {file: self._identify(file) for file in progress(files, desc="Looking up")}
        # Of several copies of a photo that is here, one is enough.
        unique = {name or file: file for file, (name, _) in self.known.items()}
        return [file for file in unique.values() if self._is_open(file, score)]

    def add(
        self, table: Table, scores: np.ndarray, threshold: float, score: float | None, model: str
    ) -> None:
        """Write the labels of `pending` files. Those below the `threshold` count towards doubt."""
        self._read_annotations()  # the user may have saved edits while the model ran
        still_open = np.array([self._is_open(file, score) for file in table.files])
        doubts, kept = doubt(table, scores, threshold)[still_open], scores >= threshold
        scores = scores[kept & still_open[table.image]]
        table = table.select_boxes(kept).select_images(still_open)
        staging = self.folder / ".staging"
        table = replace(table, names=self._stage(table, staging))
        self._merge(table, scores)
        self._describe(model, threshold)
        for file, name, value in zip(table.files, table.names, doubts.tolist()):
            photo = _Photo(self.known[file][1], _source(file), doubt=value)
            self.ledger.photos.setdefault(name, photo)
        # In this order, a crash at any point leaves a folder that the next run can finish.
        self.ledger.adding = os.listdir(staging)
        self._save_ledger()
        self.images.mkdir(parents=True, exist_ok=True)
        for name in self.ledger.adding:
            (staging / name).replace(self.images / name)
        staging.rmdir()
        write_json(self.folder / ANNOTATIONS, self.document, own=True)
        for name, value in zip(table.names, doubts.tolist()):
            photo = self.ledger.photos[name]
            photo.boxes, photo.score, photo.doubt = self._boxes_digest(name), score, value
            photo.unlisted = False
        self.ledger.adding = []
        self._save_ledger()

    def write_review(self) -> None:
        """Bring the review files up to date. One that the user may have changed is kept beside."""
        info = self.document.get("info")
        model = str(info.get(coco.MODEL_MARK, "")) if isinstance(info, dict) else ""
        doubts = {name: photo.doubt for name, photo in self.ledger.photos.items()}
        for name, content in review_files(self.document, doubts, model).items():
            file, old, new = self.folder / name, self.ledger.files.get(name), _digest(content)
            if file.exists() and old == new:
                continue
            if file.exists() and _file_digest(file) not in (old, new):
                kept = FreeNames(os.listdir(self.folder)).take(f"{file.stem}-earlier", file.suffix)
                file.rename(self.folder / kept)
                log.info(f"note: {name} may hold your edits, so it is kept as {kept}.")
            write_file(file, content, own=True)
            self.ledger.files[name] = new
        self._save_ledger()

    def class_counts(self) -> dict[str, int]:
        """The boxes of each class."""
        counts = Counter(str(box["category_id"]) for box in self.document["annotations"])
        return {str(c["name"]): counts[str(c["id"])] for c in self.document["categories"]}

    def _read_annotations(self) -> None:
        """As plain JSON, so that every field that the user or their tool added is kept."""
        file = self.folder / ANNOTATIONS
        self.document: Json = {"info": {}, "licenses": [], "images": [], "categories": []}
        if file.exists():
            read_json(file, coco.Document)  # refuses one that is damaged
            self.document = read_json(file, Json)
        self.document.setdefault("annotations", [])
        self._index()

    def _index(self) -> None:
        images = self.document["images"]
        self.ids = {name_of(i.get("file_name", "").replace("\\", "/")): i["id"] for i in images}
        self.boxes = boxes_by_image(self.document)

    def _save_ledger(self) -> None:
        write_json(self.folder / LEDGER, self.ledger, own=True)

    def _undo_unfinished(self) -> None:
        """Take back the copies of a batch that was stopped before its labels were written."""
        for name in self.ledger.adding:
            if name in self.ledger.photos and name not in self.ids:
                del self.ledger.photos[name]
                (self.images / name_of(name)).unlink(missing_ok=True)
        self.ledger.adding = []

    def _start_afresh(self) -> None:
        """With the annotation file gone, each photo is labelled again, under its old name."""
        for name, photo in list(self.ledger.photos.items()):
            photo.unlisted = True
            if not (self.images / name).exists():
                del self.ledger.photos[name]

    def _first_ledger(self, written: Collection[str]) -> _Ledger:
        """The ledger of a folder that has none. Its copies stand in for their sources."""
        ledger, file = _Ledger(), self.folder / ANNOTATIONS
        if not file.exists():
            return ledger
        edited, doubts = (
            _file_digest(file) not in written,
            listed_doubts(self.folder / "review.csv"),
        )
        for copy in filter(Path.is_file, self.images.glob("*")):
            # An image that edited labels do not list was taken out by the user.
            if edited or copy.name in self.ids:
                photo = _Photo(_file_digest(copy), doubt=doubts.get(copy.name, 0))
                photo.boxes = "" if edited else self._boxes_digest(copy.name)
                ledger.photos[copy.name] = photo
        return ledger

    def _identify(self, file: str) -> tuple[str | None, str]:
        """A file's name in the dataset, or None if it is new; and its content's digest."""
        if (name := self.by_source.get(_source(file))) is not None:
            return name, self.ledger.photos[name].content
        try:
            content = _file_digest(file)
            name = self.by_content.get(content)
            # Without a ledger, an EXIF-rotated photo is known only by its upright copy.
            if name is None and "" in self.by_source and read_header(file).orientation != 1:
                kind = ".jpg" if file.lower().endswith((".jpg", ".jpeg")) else ".png"
                name = self.by_content.get(_digest(encode_image(read_image(file)[0], kind, 97)))
        except (OSError, ImageError):
            return None, ""  # it is named when the model comes to read it
        if name is not None:
            self.ledger.photos[name].content = content
            self.ledger.photos[name].source = _source(file)
        return name, content

    def _is_open(self, file: str, score: float | None) -> bool:
        if (name := self.known[file][0]) is None or self.ledger.photos[name].unlisted:
            return True
        photo = self.ledger.photos[name]
        return name in self.ids and photo.score != score and photo.boxes == self._boxes_digest(name)

    def _boxes_digest(self, name: str) -> str:
        return _digest(msgspec.json.encode(self.boxes[str(self.ids[name])], order="sorted"))

    def _stage(self, table: Table, staging: Path) -> np.ndarray:
        """Copy the new images into `staging` under free names. Returns all the images' names."""
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        names = np.array([self.known[file][0] for file in table.files], object)
        new = np.array([name is None for name in names], bool)
        taken = [*self.ledger.photos, *self.ids, *(file.name for file in self.images.glob("*"))]
        stems = FreeNames(map(stem_of, taken), joint="_")
        names[new] = copy_images(table.select_images(new), staging, stems, {})
        return names

    def _merge(self, table: Table, scores: np.ndarray) -> None:
        """Put the table's images and boxes into the document, with ids that are not in use."""
        document, used = self.document, {str(i["id"]) for i in self.document["images"]}
        free = _free_ids([*used, *table.ids.tolist()])
        ids = [
            self.ids[name] if name in self.ids else next(free) if str(own) in used else own
            for name, own in zip(table.names, table.ids.tolist())
        ]
        category_ids = self._category_ids(table.classes)
        batch = coco.document(replace(table, ids=np.array(ids, object), category_ids=category_ids))
        document["images"] += [i for i in batch["images"] if i["file_name"] not in self.ids]
        redone = set(map(str, ids))
        boxes = [box for box in document["annotations"] if str(box["image_id"]) not in redone]
        numbers = _free_ids(box.get("id") for box in boxes)
        for box, score in zip(batch["annotations"], scores.tolist()):
            boxes.append(box | {"id": next(numbers), "score": score, "segmentation": []})
        document["annotations"] = boxes
        self._index()

    def _category_ids(self, classes: list[str]) -> list[Id]:
        """Each class's category: that of its name, the one that the user renamed, or a new one."""
        categories, given = self.document["categories"], self.ledger.categories
        places = match_classes(classes, [str(category["name"]) for category in categories])
        renamed = {category["id"] for category in categories if category["name"] not in given}
        free, new = _free_ids([*(c["id"] for c in categories), *given.values()]), []
        for name, place in zip(classes, places):
            if place >= 0:
                given[name] = categories[place]["id"]
            elif given.get(name) not in renamed:
                given[name] = next(free)
                new.append({"id": given[name], "name": name})
        if new and categories:
            listed = ", ".join(str(category["name"]) for category in new[:10])
            log.warning(
                f"note: the earlier images were not labelled for the new classes: {listed}."
            )
        categories += new
        return [given[name] for name in classes]

    def _describe(self, model: str, threshold: float) -> None:
        info = self.document.get("info")
        self.document["info"] = info = info if isinstance(info, dict) else {}
        earlier = str(info.get(coco.MODEL_MARK, ""))
        models = " and ".join(dict.fromkeys(filter(None, [*earlier.split(" and "), model])))
        description = "Model-labelled by {}, and not checked by a person."
        if info.get("description") in (None, description.format(earlier)):
            info["description"] = description.format(models)
        info |= {coco.MODEL_MARK: models, "score_threshold": threshold}


def stamp(file: str | bytes) -> tuple[int, int]:
    """A file's length and time, which change when it is edited."""
    status = os.stat(file)
    return status.st_size, status.st_mtime_ns


def _source(file: str) -> str:
    return _digest(ascii((file, stamp(file))).encode())


def _free_ids(taken: Iterable[Any]) -> Iterator[int]:
    return count(1 + max((int(i) for i in map(str, taken) if i.isdecimal()), default=0))


def _file_digest(file: str | Path) -> str:
    return _digest(Path(file).read_bytes())


def _digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=8).hexdigest()
