"""The one matcher: which detections match which objects, at each IoU threshold and size range."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numba import njit

from detcli.data.table import Table
from detcli.metrics.results import Results
from detcli.parallel import in_threads

STANDARD_CAP = 100  # COCO's limit on the detections of one class in one image
ANY_SIZE = ((-np.inf, np.inf),)
kernel = njit(cache=True, nogil=True, error_model="numpy")


@dataclass(frozen=True)
class Rules:
    """How to match. Each pair of a size range a and a threshold t is a *case*: bit a * T + t."""

    thresholds: Sequence[float] = (0.5,)
    areas: Sequence[tuple[float, float]] = ANY_SIZE  # inclusive
    max_dets: int = 2**62  # per image and class
    voc: bool = False  # the devkit's rule: only a detection's best object can match it
    inclusive: bool = False  # the devkit's pixels: widths and heights count one more


@dataclass(frozen=True)
class Matches:
    """Detections ranked by class and then by falling score, and what became of each."""

    rules: Rules
    order: np.ndarray  # (D,) each one's row in the results
    starts: np.ndarray  # (C + 1,) class c owns `starts[c]:starts[c + 1]`
    image: np.ndarray  # (D,)
    rank: np.ndarray  # (D,) place among its image's detections of its class
    tp: np.ndarray  # (D,) uint64, a bit per case in which it is a true positive
    ignored: np.ndarray  # (D,) uint64, likewise; a detection with neither bit is a false positive
    partner: np.ndarray  # (D,) row of the object that it matched in case 0, or -1
    counted: np.ndarray  # (A, M) bool: the objects that are to be found, per size range


def most_of_a_class(table: Table) -> int:
    """The most objects of one class in one image, not counting ignored ones."""
    pairs = (table.image * len(table.classes) + table.label)[~table.ignored]
    return int(np.unique(pairs, return_counts=True)[1].max(initial=0))


def fitting_cap(table: Table) -> int:
    """The cap that the table fits under: COCO's, or else two detections for each object.

    `NmsConfig.room_for` keeps two for each object of an image, so NMS lets that many through.
    """
    return max(STANDARD_CAP, 2 * most_of_a_class(table))


def match(table: Table, results: Results, rules: Rules) -> Matches:
    """Match greedily by falling score. Ties go by image id, then by file order."""
    classes = len(table.classes)
    image_rank = np.argsort(np.argsort(table.ids, kind="stable"))
    by_image = np.argsort(image_rank[results.image], kind="stable")
    order, starts = _group(results.label, by_image, classes)
    objects, object_starts = _group(table.label, np.arange(len(table.label)), classes)
    areas = np.array(rules.areas, np.float64)
    counted = ~table.ignored & (table.area >= areas[:, :1]) & (table.area <= areas[:, 1:])
    thresholds = np.minimum(np.array(rules.thresholds, np.float64), 1 - 1e-10)
    image, rank, partner = (np.empty(len(order), np.int64) for _ in range(3))
    tp, ignored = np.empty(len(order), np.uint64), np.empty(len(order), np.uint64)
    truth = (table.image, np.ascontiguousarray(table.xywh), table.ignored, counted)
    found = (results.image, np.ascontiguousarray(results.xywh))
    settings = (thresholds, areas, rules.max_dets, rules.voc, float(rules.inclusive))

    def match_classes(labels: np.ndarray) -> None:
        scratch = np.zeros((3, len(table)), np.int64)
        for label in labels:
            own = slice(starts[label], starts[label + 1])
            order[own] = order[own][_falling(results.score[order[own]])]
            outputs = (image[own], rank[own], tp[own], ignored[own], partner[own])
            its_objects = objects[object_starts[label] : object_starts[label + 1]]
            _match_class(order[own], found, its_objects, truth, settings, scratch, outputs)

    if len(order) < 50_000:  # threads would cost more than they save
        match_classes(np.arange(classes))
    else:
        cuts = np.searchsorted(starts, np.linspace(0, len(order), 9))
        list(in_threads(match_classes, [np.arange(a, b) for a, b in pairwise(cuts)]))
    return Matches(rules, order, starts, image, rank, tp, ignored, partner, counted)


def _falling(scores: np.ndarray) -> np.ndarray:
    """A stable argsort by falling score, from two SIMD sorts, which beat one stable sort."""
    order = np.argsort(-scores)
    ranked = scores[order]
    tied = ranked[1:] == ranked[:-1]
    if tied.any():
        order[1:] |= np.cumsum(~tied) << 32
        order.sort()
        order &= 0xFFFFFFFF
    return order


@kernel
def _group(labels: np.ndarray, rows: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """`rows` stably sorted by label, and where each class starts."""
    starts = np.zeros(classes + 2, np.int64)
    for row in rows:
        starts[labels[row] + 2] += 1
    for label in range(2, classes + 2):
        starts[label] += starts[label - 1]
    order = np.empty(len(rows), np.int64)
    for row in rows:
        order[starts[labels[row] + 1]] = row
        starts[labels[row] + 1] += 1
    return order, starts[:-1]


@njit(inline="always", error_model="numpy")
def pair_iou(a: np.ndarray, i: int, b: np.ndarray, j: int, crowd: bool, extra: float) -> float:
    """IoU of `xywh` rows in pycocotools' order of operations; of a crowd, the share inside it."""
    width = min(a[i, 0] + a[i, 2], b[j, 0] + b[j, 2]) - max(a[i, 0], b[j, 0]) + extra
    height = min(a[i, 1] + a[i, 3], b[j, 1] + b[j, 3]) - max(a[i, 1], b[j, 1]) + extra
    if width <= 0 or height <= 0:
        return 0.0
    overlap, own = width * height, (a[i, 2] + extra) * (a[i, 3] + extra)
    return overlap / (own if crowd else own + (b[j, 2] + extra) * (b[j, 3] + extra) - overlap)


@kernel
def _match_class(
    order: np.ndarray,
    found: tuple,
    objects: np.ndarray,
    truth: tuple,
    settings: tuple,
    scratch: np.ndarray,
    outputs: tuple,
) -> None:
    """Match one class's detections, given best first. `scratch` (3, N) is zero before and after."""
    found_image, boxes = found
    object_image, object_boxes, crowd, counted = truth
    thresholds, areas, max_dets, voc, extra = settings
    image, rank, tp, ignored, partner = outputs
    first, last, seen = scratch[0], scratch[1], scratch[2]
    for slot in range(len(objects)):
        row = object_image[objects[slot]]
        first[row], last[row] = first[row] if last[row] else slot, slot + 1
    one, count = np.uint64(1), len(thresholds)
    whole_range = (one << np.uint64(count)) - one
    taken = np.zeros(len(objects), np.uint64)
    near, overlaps = np.empty(len(objects), np.int64), np.empty(len(objects))
    for d in range(len(order)):
        i = order[d]
        row = image[d] = found_image[i]
        rank[d], partner[d] = seen[row], -1
        seen[row] += 1
        tp_bits = ignore_bits = np.uint64(0)
        if rank[d] >= max_dets:
            tp[d], ignored[d] = tp_bits, ~ignore_bits
            continue
        candidates = 0
        for slot in range(first[row], last[row]):
            j = objects[slot]
            iou = pair_iou(boxes, i, object_boxes, j, crowd[j] and not voc, extra)
            if iou >= thresholds[0] and not (voc and candidates and iou <= overlaps[0]):
                place = 0 if voc else candidates
                near[place], overlaps[place], candidates = slot, iou, place + 1
        size = boxes[i, 2] * boxes[i, 3]
        for a in range(len(areas)):
            if size < areas[a, 0] or size > areas[a, 1]:
                ignore_bits |= whole_range << np.uint64(a * count)
            for t in range(count if candidates else 0):
                bit = one << np.uint64(a * count + t)
                best, best_iou, best_counts = -1, thresholds[t], False
                for c in range(candidates):
                    j = objects[near[c]]
                    if overlaps[c] < thresholds[t] or (taken[near[c]] & bit and not crowd[j]):
                        continue
                    # An object that counts beats one that does not; then IoU; then the later one.
                    counts = counted[a, j]
                    if counts > best_counts or (counts == best_counts and overlaps[c] >= best_iou):
                        best, best_iou, best_counts = near[c], overlaps[c], counts
                if best >= 0:
                    taken[best] |= bit
                    if best_counts:
                        tp_bits, ignore_bits = tp_bits | bit, ignore_bits & ~bit
                    else:
                        ignore_bits |= bit
                    if bit == one:
                        partner[d] = objects[best]
        tp[d], ignored[d] = tp_bits, ignore_bits
    for row in image:
        seen[row] = 0
    for j in objects:
        first[object_image[j]] = last[object_image[j]] = 0
