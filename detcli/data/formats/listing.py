"""A builder for formats that give all of an image's objects at once."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from detcli.data.formats.builder import Builder, Labels, Status
from detcli.data.formats.shapes import Box
from detcli.data.table import Problems
from detcli.data.tree import Tree, folder_of
from detcli.errors import UserError

UNNAMED = "object"  # the one class of labels that name none
LARGEST_SHARE = 1.5  # no box in pixels ends this near the image's corner


class Object(NamedTuple):
    """An `xyxy` box. Without a label, it is a region in which every class is ignored."""

    label: str | None
    box: Box
    crowd: bool = False
    difficult: bool = False


class Listing(Builder):
    """Takes each image once, though a folder may hold the same labels in several files."""

    def __init__(self, tree: Tree, problems: Problems, classes: Iterable[str] = ()) -> None:
        super().__init__(tree, problems, classes)
        self._listed: dict[tuple[str, str | None], tuple[str, int]] = {}
        self._first_in_unit: dict[str, str] = {}

    def add(
        self,
        name: str,
        source: str,
        split: str | None,
        objects: Sequence[Object],
        size: tuple[float, float] = (0, 0),
        file: str | None = None,
        status: Status = Status.LABELLED,
    ) -> None:
        """Add an image with its objects. Without `file`, it is looked for by `name`."""
        if file is None:
            file = self.tree.find_image(name.replace("\\", "/"), source, split)
        key = file or f"{folder_of(source)}/{name}", split or self.tree.split_of(file)
        content = hash(tuple(objects))
        if key in self._listed:
            other, other_content = self._listed[key]
            if content == other_content:
                return
            if other == source:
                raise UserError(f"{source}: two entries label {key[0]}. Keep one of them.")
            raise UserError(
                f"{other} and {source} label {name} differently. Give the one that you mean."
            )
        self._listed[key] = source, content
        image = self.add_image(name, source, split, size, file, status)
        for label, box, crowd, difficult in objects:
            if label is None:
                self.add_ignored_region(image, box)
            else:
                self.add_box(image, label, box, crowd, difficult)

    def note_unit(self, box: Sequence[float], place: str) -> None:
        """For formats that leave it open whether boxes are pixels or shares of the image."""
        if max(box) > LARGEST_SHARE:
            self._first_in_unit.setdefault("pixels", place)
        elif any(value % 1 for value in box):
            self._first_in_unit.setdefault("shares", place)
        if len(first := self._first_in_unit) > 1:
            raise UserError(
                f"{first['shares']}: the box is in shares of the image, from 0 to 1, but the one "
                f"at {first['pixels']} is in pixels. Use one unit throughout."
            )

    @property
    def in_shares(self) -> bool:
        """Whether the boxes that `note_unit` saw are shares of the image."""
        return "shares" in self._first_in_unit

    def labels(self, unlisted: Status = Status.UNLABELLED) -> list[Labels]:
        """One table per split. The folder's other images get the status `unlisted`."""
        if not self.tree.given:
            self.add_unlabelled_images(unlisted)
        parts = self.finish(self.in_shares)
        if not self.in_shares:
            return parts
        # Shares fit an image of any size, so a stored size must not scale them.
        return [p._replace(table=replace(p.table, sizes=p.table.sizes * 0)) for p in parts]
