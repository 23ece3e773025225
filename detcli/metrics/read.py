"""Reading any tool's COCO results, and telling from the boxes what its ids stand for."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from detcli.console import log
from detcli.data.formats.coco import box_column, column, look_up
from detcli.data.table import Id, Table
from detcli.errors import UserError
from detcli.files import PathLike, read_json
from detcli.metrics.matching import Rules, match
from detcli.metrics.numbering import Numbering
from detcli.metrics.results import Results, Row

SAMPLE = 5000  # the most detections that a reading is tried on
CLEAR, SUGGESTIVE = 3, 2  # a reading's lead over another, in standard deviations


@dataclass(frozen=True)
class _Evidence:
    """How the `sample` best detections fall on the M objects, under one reading of their ids."""

    label: np.ndarray  # (M,) each object's class
    found: np.ndarray  # (M,) whether a detection of any class matches it
    said: np.ndarray  # (M,) that detection's class, or -1
    sample: int

    @property
    def count(self) -> int:
        """The objects that are found, and called by their class."""
        return int((self.said == self.label).sum())

    def finds_objects(self) -> bool:
        """Whether too many detections lie on objects for that to be luck."""
        return bool(self.found.sum() >= self.sample / 4)

    def tells_classes(self) -> bool:
        """Whether the classes are nearly all right, or far better than guesses (Cohen's kappa)."""
        truth, said = self.label[self.found], self.said[self.found]
        by_chance = np.bincount(truth, minlength=said.max() + 1)[said].sum() / len(truth)
        kappa_holds = self.count - by_chance >= 0.4 * (len(truth) - by_chance)
        return bool(self.count >= 0.9 * len(truth) or kappa_holds)

    def lead_over(self, other: "_Evidence") -> float:
        """A sign test on the objects that are right under only one of two readings."""
        a, b = self.said == self.label, other.said == self.label
        won, lost = self.label[a & ~b], self.label[b & ~a]
        # With classes weighted equally, a model that calls everything one class favours no shift.
        weight = 1 / np.bincount(self.label[a | b]).clip(1)
        if weight[won].sum() <= 1.5 * weight[lost].sum():
            return 0
        lead = float((len(won) - len(lost)) / np.sqrt(len(won) + len(lost)))
        return lead if len(lost) else lead + 1  # so that four objects against none are clear


def read_results(
    path: PathLike, table: Table, image_ids: str | None = None, category_ids: str | None = None
) -> Results:
    """Read a COCO results file. A reading of its ids that is not given is told from the boxes."""
    found, image_keys, category_keys = _read(path)
    images = Numbering("image", image_keys, table.ids.tolist(), table.names.tolist())
    classes = Numbering("category", category_keys, table.category_ids, table.classes)
    image_readings, class_readings = (
        numbering.likely() if given is None else {given: numbering.places(given)}
        for numbering, given in ((images, image_ids), (classes, category_ids))
    )
    # No more detections than objects, or a crowded image would have some on every object.
    size = min(len(found), len(table.label), SAMPLE)
    sample = found.select(np.argpartition(-found.score, size - 1)[:size])

    def evidence(rows: np.ndarray) -> dict[str, _Evidence]:
        """For each reading of the classes, with the images at these `rows`."""
        keys = _keys_on_objects(table, replace(sample, image=rows[sample.image]))
        return {
            reading: _Evidence(table.label, keys >= 0, np.append(labels, -1)[keys], size)
            for reading, labels in class_readings.items()
        }

    by_images = {
        reading: max(evidence(rows).values(), key=lambda seen: seen.count)
        for reading, rows in image_readings.items()
    }
    rows = _choose(path, images, image_readings, by_images, _Evidence.finds_objects)
    labels = _choose(path, classes, class_readings, evidence(rows), _Evidence.tells_classes)
    return replace(found, image=rows[found.image], label=labels[found.label])


def _read(path: PathLike) -> tuple[Results, list[Id], list[Id]]:
    """The detections, whose `image` and `label` index the file's own image and category ids."""
    rows: list[Row] = read_json(path, list[Row])
    images, categories = (defaultdict[Id, int](count().__next__) for _ in range(2))
    image, label = look_up(rows, "image_id", images), look_up(rows, "category_id", categories)
    results = Results(image, label, box_column(rows), column(rows, "score"))
    sound = np.isfinite(results.xywh.sum(1) + results.score) & (results.xywh[:, 2:].min(1) >= 0)
    if not sound.all():
        raise UserError(
            f"{path}: result number {np.argmin(sound) + 1} holds NaN, an infinity or a negative "
            "size. A bbox is [left, top, width, height]."
        )
    return results, list(images), list(categories)


def _keys_on_objects(table: Table, sample: Results) -> np.ndarray:
    """(M,) the `label` of the detection that matches each object if classes are ignored, or -1."""
    sample = sample.select(sample.image >= 0)
    one_class = replace(table, classes=[""], label=np.zeros_like(table.label))
    matches = match(one_class, replace(sample, label=np.zeros_like(sample.label)), Rules())
    said, matched = np.full(len(table.label), -1), matches.tp > 0
    said[matches.partner[matched]] = sample.label[matches.order[matched]]
    return said


def _choose(
    path: PathLike,
    numbering: Numbering,
    readings: dict[str, np.ndarray],
    evidence: dict[str, _Evidence],
    credible: Callable[[_Evidence], bool],
) -> np.ndarray:
    """The places under the literal reading, or under another that clearly fits better."""
    literal, field = next(iter(readings)), f"{numbering.what}_id"
    whole = [reading for reading, places in readings.items() if (places >= 0).all()]
    best = max(readings, key=lambda reading: (evidence[reading].count, reading in whole))
    seen = evidence[best]
    lead = seen.lead_over(evidence[literal])
    finding = (
        f"{path}: {seen.count:,} of the {seen.sample:,} best detections fit the labels if {field} "
        f"is {numbering.describe(best)}, and {evidence[literal].count:,} as it is written "
        f"({numbering.option} {literal})."
    )
    if best in whole and lead >= CLEAR and credible(seen):
        for rival in whole:
            if rival != best and seen.lead_over(evidence[rival]) < CLEAR:
                raise UserError(f"{finding} It may also be {numbering.describe(rival)}. Say which.")
        log.warning(f"note: {finding} It is read the first way.")
        return readings[best]
    if literal not in whole:
        hint = f"an index in place of an id (see {numbering.option})"
        if whole:
            hint = numbering.describe(max(whole, key=lambda reading: evidence[reading].count))
            hint = f"an index or a shifted id, such as {hint}"
        ids = ", ".join(map(repr, numbering.ids[:6])) + (", ..." if numbering.ids[6:] else "")
        raise UserError(
            f"{path}: a result has the unknown {field} "
            f"{numbering.keys[np.argmin(readings[literal])]!r}. The data's {numbering.what} ids "
            f"are {ids}. Is it {hint}, or from another split?"
        )
    if best in whole and lead > SUGGESTIVE and seen.count == seen.sample:
        raise UserError(f"{finding} That is too few to tell. Say which holds.")
    if lead >= SUGGESTIVE:
        log.warning(f"note: {finding} It is read as written.")
    return readings[literal]
