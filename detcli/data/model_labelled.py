"""A COCO dataset that a model labels batch by batch, and that the user may edit in between.

A ledger records what was written for each photo, so that whatever differs is known to be an edit.
An image is marked `model_labelled` until its corrections come back, and each box has a `source`.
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
from detcli.data.images import encode_image, read_header, read_image
from detcli.data.review import (
    IMAGES,
    Json,
    boxes_by_image,
    doubt,
    is_unchecked,
    listed_doubts,
    review_files,
)
from detcli.data.table import Id, Table
from detcli.data.tree import digest_of, name_of, stem_of
from detcli.errors import UserError
from detcli.files import FreeNames, read_json, write_file, write_json

ANNOTATIONS, LEDGER = "annotations/instances_train.json", ".labelled.json"
DESCRIPTION = "Model-labelled by {}, and not checked by a person."


class _Photo(msgspec.Struct, gc=False):
    """What was written for one image."""

    content: str  # a digest of the source file, by which it is known wherever it moves
    source: str = ""  # a digest of its path and stamp, which saves reading it again
    boxes: str = ""  # a digest of its annotations; empty if they are not known to be the model's
    score: float | None = None  # the threshold that was asked for; None for the model's own
    doubt: float = 0
    unlisted: bool = False  # the annotation file that listed it was deleted
    replaced: list[list[Json]] = []  # the model's earlier boxes, which an export may still hold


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
        names = self._stage(table, staging)
        table = replace(table, names=names, model_labelled=np.ones(len(table), bool))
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

    def correct(self, boxes: dict[str, list[Json]]) -> None:
        """Give images, by their names, the `boxes` that a person has checked."""
        if edited := list(filter(self._is_edited, boxes)):
            kept = FreeNames(os.listdir(self.folder)).take("annotations-earlier", ".bak")
            shutil.copyfile(self.folder / ANNOTATIONS, self.folder / kept)
            log.warning(f"note: {len(edited):,} images may hold your edits, so {kept} keeps them.")
        self._replace_boxes({self.entries[name]["id"]: own for name, own in boxes.items()})
        for name in boxes:
            self.entries[name]["model_labelled"] = False
            if name in self.ledger.photos:
                self.ledger.photos[name].boxes = self._boxes_digest(name)
        info = self.document.get("info")
        if isinstance(info, dict) and info.get("description") == DESCRIPTION.format(self._models()):
            info["description"] = "Model-labelled, and checked where `model_labelled` is false."
        self._save_ledger()  # first, so that after a crash the old boxes pass for edits, and stay
        write_json(self.folder / ANNOTATIONS, self.document, own=True)

    def boxes_of(self, name: str) -> list[Json]:
        """An image's annotations."""
        return self.boxes[str(self.entries[name]["id"])]

    def model_versions(self, name: str) -> list[list[Json]]:
        """Each set of boxes that an image has had while it was model-labelled."""
        photo = self.ledger.photos.get(name)
        earlier = photo.replaced if photo else []
        return [*earlier, self.boxes_of(name)] if is_unchecked(self.entries[name]) else earlier

    def write_review(self) -> None:
        """Bring the review files up to date. One that the user may have changed is kept beside."""
        doubts = {name: photo.doubt for name, photo in self.ledger.photos.items()}
        for name, content in review_files(self.document, doubts, self._models()).items():
            file, old, new = self.folder / name, self.ledger.files.get(name), _digest(content)
            if file.exists() and old == new:
                continue
            if file.exists() and digest_of(file).hex() not in (old, new):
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
        if not self._models():  # the file was replaced by a labelling tool's export
            for image in self.document["images"]:
                image.setdefault("model_labelled", False)
        self._index()

    def _index(self) -> None:
        images = self.document["images"]
        self.entries = {name_of(i.get("file_name", "").replace("\\", "/")): i for i in images}
        self.boxes = boxes_by_image(self.document)

    def _save_ledger(self) -> None:
        write_json(self.folder / LEDGER, self.ledger, own=True)

    def _undo_unfinished(self) -> None:
        """Take back the copies of a batch that was stopped before its labels were written."""
        for name in self.ledger.adding:
            if name in self.ledger.photos and name not in self.entries:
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
        edited = digest_of(file).hex() not in written
        doubts = listed_doubts(self.folder / "review.csv")
        for copy in filter(Path.is_file, self.images.glob("*")):
            # An image that edited labels do not list was taken out by the user.
            if edited or copy.name in self.entries:
                photo = _Photo(digest_of(copy).hex(), doubt=doubts.get(copy.name, 0))
                photo.boxes = "" if edited else self._boxes_digest(copy.name)
                ledger.photos[copy.name] = photo
        return ledger

    def _identify(self, file: str) -> tuple[str | None, str]:
        """A file's name in the dataset, or None if it is new; and its content's digest."""
        if (name := self.by_source.get(_source(file))) is not None:
            return name, self.ledger.photos[name].content
        try:
            content = digest_of(file).hex()
            name = self.by_content.get(content)
            # Without a ledger, an EXIF-rotated photo is known only by its upright copy.
            if name is None and "" in self.by_source and read_header(file).orientation != 1:
                kind = ".jpg" if file.lower().endswith((".jpg", ".jpeg")) else ".png"
                name = self.by_content.get(_digest(encode_image(read_image(file)[0], kind, 97)))
        except (OSError, UserError):
            return None, ""  # it is named when the model comes to read it
        if name is not None:
            self.ledger.photos[name].content = content
            self.ledger.photos[name].source = _source(file)
        return name, content

    def _is_open(self, file: str, score: float | None) -> bool:
        if (name := self.known[file][0]) is None or self.ledger.photos[name].unlisted:
            return True
        if name not in self.entries or not is_unchecked(self.entries[name]):
            return False
        return self.ledger.photos[name].score != score and not self._is_edited(name)

    def _is_edited(self, name: str) -> bool:
        photo = self.ledger.photos.get(name)
        return photo is None or photo.boxes != self._boxes_digest(name)

    def _boxes_digest(self, name: str) -> str:
        return _digest(msgspec.json.encode(self.boxes_of(name), order="sorted"))

    def _stage(self, table: Table, staging: Path) -> np.ndarray:
        """Copy the new images into `staging` under free names. Returns all the images' names."""
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        names = np.array([self.known[file][0] for file in table.files], object)
        new = np.array([name is None for name in names], bool)
        taken = [*self.ledger.photos, *self.entries, *(file.name for file in self.images.glob("*"))]
        stems = FreeNames(map(stem_of, taken), joint="_")
        names[new] = copy_images(table.select_images(new), staging, stems, {})
        return names

    def _merge(self, table: Table, scores: np.ndarray) -> None:
        """Put the table's images and boxes into the document, with ids that are not in use."""
        document, used = self.document, {str(i["id"]) for i in self.document["images"]}
        free = _free_ids([*used, *table.ids.tolist()])
        listed = {name: image["id"] for name, image in self.entries.items()}
        ids = [
            listed[name] if name in listed else next(free) if str(own) in used else own
            for name, own in zip(table.names, table.ids.tolist())
        ]
        category_ids = self.category_ids(table.classes)
        batch = coco.document(replace(table, ids=np.array(ids, object), category_ids=category_ids))
        document["images"] += [i for i in batch["images"] if i["file_name"] not in listed]
        for box, score in zip(batch["annotations"], scores.tolist()):
            box["score"] = score
        found = boxes_by_image(batch)
        self._replace_boxes({id_: found[str(id_)] for id_ in ids})

    def _replace_boxes(self, new: dict[Id, list[Json]]) -> None:
        """Give images, by their ids, other boxes, which get ids that are not in use."""
        redone = set(map(str, new))
        for name, image in self.entries.items():
            if str(image["id"]) in redone and is_unchecked(image) and name in self.ledger.photos:
                self.ledger.photos[name].replaced.append(self.boxes_of(name))
        boxes = [box for box in self.document["annotations"] if str(box["image_id"]) not in redone]
        numbers = _free_ids(box.get("id") for box in boxes)
        for id_, own in new.items():
            boxes += [
                {"segmentation": []} | box | {"id": next(numbers), "image_id": id_} for box in own
            ]
        self.document["annotations"] = boxes
        self._index()

    def category_ids(self, classes: list[str]) -> list[Id]:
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

    def _models(self) -> str:
        info = self.document.get("info")
        return str(info.get(coco.MODEL_MARK, "")) if isinstance(info, dict) else ""

    def _describe(self, model: str, threshold: float) -> None:
        info = self.document.get("info")
        self.document["info"] = info = info if isinstance(info, dict) else {}
        earlier = self._models()
        models = " and ".join(dict.fromkeys(filter(None, [*earlier.split(" and "), model])))
        if info.get("description") in (None, DESCRIPTION.format(earlier)):
            info["description"] = DESCRIPTION.format(models)
        info |= {coco.MODEL_MARK: models, "score_threshold": threshold}


def stamp(file: str | bytes) -> tuple[int, int]:
    """A file's length and time, which change when it is edited."""
    status = os.stat(file)
    return status.st_size, status.st_mtime_ns


def _source(file: str) -> str:
    return _digest(ascii((file, stamp(file))).encode())


def _free_ids(taken: Iterable[Any]) -> Iterator[int]:
    return count(1 + max((int(i) for i in map(str, taken) if i.isdecimal()), default=0))


def _digest(content: bytes) -> str:
    """What `digest_of` would give for a file with this content."""
    return hashlib.blake2b(content, digest_size=8).hexdigest()
