"""Deciding from the images whether a horizontal flip would teach wrong labels."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import bdtrc

from detcli.data.outlines import Pixels, count_twins, describe, mirror_of
from detcli.data.table import Table

PER_CLASS, PER_IMAGE, MOST_OBJECTS = 80, 8, 2000  # of the sample; PER_IMAGE is for each class
FEWEST_IMAGES, MOST_IMAGES, MOST_BYTES = 150, 500, 100e6  # fewer images where they are large
SUSPECTS = 8  # classes that get a second, larger sample where there are many
SIGNIFICANCE = 0.01  # the level, over all pairs of classes
MARKED = 0.25  # least share of a class that the flip has to move to one other class
TYPICAL = 1.25  # times as far from a class as its members are from each other


class Mirrored(NamedTuple):
    """A class that a flip turns into another, or into something unlabelled (`into` is None)."""

    name: str
    into: str | None
    by: Literal["shape", "place"]
    sampled: int  # objects of the class; for an unlabelled twin, the images searched
    flipped: int  # of them, how many pass for `into` once flipped, or hold the twin
    unflipped: int  # the same count without the flip

    def __str__(self) -> str:
        counts = f"{self.flipped} of {self.sampled}"
        if self.into is None:
            return f"{counts} images hold a mirror image of '{self.name}' that is not labelled"
        verb = "look like" if self.by == "shape" else "are in the place of"
        moved = f"{counts} flipped '{self.name}' {verb} '{self.into}'"
        return f"{moved}, against {self.unflipped} unflipped"


def mirrored_classes(table: Table, pixels_of: Pixels) -> list[Mirrored]:
    """The classes that a horizontal flip would change; none if flipping is harmless.

    `pixels_of` gives a row's image at any size. Each sampled object is given the class of its
    nearest neighbour in another image, once as it is and once flipped.
    """
    usable = np.flatnonzero(table.visible & ~table.ignored)
    if len(np.unique(table.image[usable])) < 2:
        return []
    length = np.median(table.marks >> 32)
    images = int(np.clip(MOST_BYTES / max(length, 1), FEWEST_IMAGES, MOST_IMAGES))
    boxes = _sample(table, usable, images)
    shapes = describe(table, pixels_of, boxes)
    looks = _Neighbours(table, boxes, shapes, mirror_of(shapes))
    if len(looks.classes) > SUSPECTS:
        rest = np.setdiff1d(usable[np.isin(table.label[usable], looks.suspects())], boxes)
        if len(more := _sample(table, rest, images // 2)):
            boxes, shapes = np.r_[boxes, more], np.r_[shapes, describe(table, pixels_of, more)]
            looks = _Neighbours(table, boxes, shapes, mirror_of(shapes))
    names = table.classes
    found = {a: Mirrored(names[a], names[b], "shape", *n) for a, b, *n in looks.moves()}
    for places in _places(table, boxes):
        if not (own := _keep_to_a_side(looks.label, places[:, 0])).any():
            continue
        for a, b, *n in _Neighbours(table, boxes[own], places[own], places[own] * (-1, 1)).moves():
            if not looks.tell_apart(a, b):
                found.setdefault(a, Mirrored(names[a], names[b], "place", *n))
    if found:
        return [found[a] for a in sorted(found)]
    for a in looks.one_sided():
        own = looks.label == a
        searched, twins, alike = count_twins(table, pixels_of, boxes[own], shapes[own])
        if _significant(twins, alike, tests=3):
            return [Mirrored(names[a], None, "shape", searched, twins, alike)]
    return []


class _Neighbours:
    """K objects' distances to those of other images, from descriptors as they are and flipped."""

    def __init__(
        self, table: Table, boxes: np.ndarray, plain: np.ndarray, flipped: np.ndarray
    ) -> None:
        self.label, image = table.label[boxes], table.image[boxes]
        self.classes = np.unique(self.label).tolist()
        self.plain, self.flipped = (_distances(own, plain, image) for own in (plain, flipped))
        self.before, self.after = (self.label[d.argmin(1)] for d in (self.plain, self.flipped))

    def moves(self) -> Iterator[tuple[int, ...]]:
        """Classes `a` and `b` where flipping turns `a` into `b`, with the counts of `Mirrored`."""
        for a, b in self._targets():
            there, back = self._moved(a, b), self._moved(b, a)
            # A flipped word is nearest to some class too, but is unlike it, and none turns into it.
            if self._share(b, a) >= MARKED:
                there += back
            elif self._gap(self.flipped, a, b) > TYPICAL * self._gap(self.plain, b, b):
                continue
            gained, lost = there
            if self._share(a, b) >= MARKED and _significant(gained, lost, len(self.classes) ** 2):
                own = self.label == a
                counts = own, own & (self.after == b), own & (self.before == b)
                yield a, b, *(int(mask.sum()) for mask in counts)

    def suspects(self) -> list[int]:
        """The classes that seem most to change places, however few their objects."""

        def doubt(a: int, b: int) -> float:
            return self._gap(self.flipped, a, b) - self._share(a, b) - self._share(b, a)

        pairs = sorted(self._targets(), key=lambda pair: doubt(*pair))
        return list(dict.fromkeys(label for pair in pairs for label in pair))[:SUSPECTS]

    def tell_apart(self, a: int, b: int) -> bool:
        """Whether flipped `a` is still told from `b`."""
        nearer = self._nearest(self.flipped, a, a) < self._nearest(self.flipped, a, b)
        return bool(nearer.mean() >= 0.8)

    def one_sided(self) -> list[int]:
        """Up to three classes whose objects all face one way, the clearest first."""
        gaps = {}
        for a in self.classes:
            before, after = self._nearest(self.plain, a, a), self._nearest(self.flipped, a, a)
            if len(before) >= 10 and (after > 2 * before).mean() >= 0.8:
                gaps[a] = np.median(after) - np.median(before)
        return sorted(gaps, key=lambda a: -gaps[a])[:3]

    def _targets(self) -> Iterator[tuple[int, int]]:
        """Each class with the other class that its flipped objects most often pass for."""
        for a in self.classes:
            if len(strays := self.after[(self.label == a) & (self.after != a)]):
                yield a, int(np.bincount(strays).argmax())

    def _moved(self, a: int, b: int) -> np.ndarray:
        """How many objects of `a` pass for `b` only when flipped, and only when not."""
        was, now = self.before[self.label == a] == b, self.after[self.label == a] == b
        return np.array([(now & ~was).sum(), (was & ~now).sum()])

    def _share(self, a: int, b: int) -> float:
        gained, lost = self._moved(a, b)
        return (gained - lost) / (self.label == a).sum()

    def _nearest(self, distances: np.ndarray, a: int, b: int) -> np.ndarray:
        return distances[np.ix_(self.label == a, self.label == b)].min(1)

    def _gap(self, distances: np.ndarray, a: int, b: int) -> float:
        return float(np.median(self._nearest(distances, a, b)))


def _significant(gained: int, lost: int, tests: int) -> bool:
    """McNemar's exact test, with Bonferroni's correction for the number of `tests`."""
    return gained > lost and bool(bdtrc(gained - 1, gained + lost, 0.5) < SIGNIFICANCE / tests)


def _distances(a: np.ndarray, b: np.ndarray, image: np.ndarray) -> np.ndarray:
    """(K, K) squared distances between rows; infinite within one image."""
    a, b = a.reshape(len(a), -1), b.reshape(len(b), -1)
    squares = (a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * a @ b.T
    squares[image[:, None] == image] = np.inf
    return squares


def _sample(table: Table, boxes: np.ndarray, images: int) -> np.ndarray:
    """Some of the rows `boxes`, in order: as many of each class as at most `images` allow."""
    boxes = np.random.default_rng(0).permutation(boxes)
    boxes = boxes[_ranks(table.image[boxes] * len(table.classes) + table.label[boxes]) < PER_IMAGE]
    rows, firsts = np.unique(table.image[_balanced(table, boxes)], return_index=True)
    boxes = boxes[np.isin(table.image[boxes], rows[np.argsort(firsts)[:images]])]
    return np.sort(_balanced(table, boxes)[:MOST_OBJECTS])


def _balanced(table: Table, boxes: np.ndarray) -> np.ndarray:
    """Each class's first box, then each one's second, and so on up to `PER_CLASS`."""
    ranks = _ranks(table.label[boxes])
    return boxes[ranks < PER_CLASS][np.argsort(ranks[ranks < PER_CLASS], kind="stable")]


def _ranks(keys: np.ndarray) -> np.ndarray:
    """For each key, how many equal ones come before it."""
    order, ranks = np.argsort(keys, kind="stable"), np.empty(len(keys), int)
    ranks[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return ranks


def _keep_to_a_side(label: np.ndarray, x: np.ndarray) -> np.ndarray:
    """(K,) the objects of the classes that have nine in ten of theirs on one side of `x` = 0."""
    return np.abs(np.bincount(label, np.sign(x)))[label] >= 0.8 * np.bincount(label)[label]


def _places(table: Table, boxes: np.ndarray) -> Iterator[np.ndarray]:
    """(K, 2) centres of the boxes: from the image's middle, then from the middle of its objects."""
    image, centres = table.image[boxes], (table.clipped[:, :2] + table.clipped[:, 2:]) / 2
    jitter = np.random.default_rng(0).normal(0, 0.005, (len(boxes), 2))  # breaks ties evenly
    middles = np.array([centres[table.rows(row)].mean(0) for row in image])
    for origin in (table.sizes[image] / 2, middles):
        yield (centres[boxes] - origin) / table.sizes[image] + jitter
