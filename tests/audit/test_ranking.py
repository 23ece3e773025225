import numpy as np
import pytest

from detcli.audit import ranking
from detcli.audit.evidence import Cases, Opinion
from detcli.audit.odds import Odds
from detcli.data.read import read_dataset
from detcli.ops.boxes import iou
from tests.samples import coco_json, write

PER_IMAGE = 4


def table_of(tmp_path, boxes, images):
    document = coco_json(boxes, images, ("a", "b", "c"), (400, 100))
    return read_dataset(write(tmp_path / "a.json", document)).splits["train"]


def true_boxes(images):
    """Four objects side by side in each image."""
    rng = np.random.default_rng(0)
    return [
        (image, int(rng.integers(1, 4)), [100 * n + 20, 20, *rng.uniform(30, 60, 2).tolist()])
        for image in range(1, images + 1)
        for n in range(PER_IMAGE)
    ]


def opinions(truth, table):
    """Of a good judge: nearly the true boxes, and one weak false positive."""
    rng = np.random.default_rng(1)
    for row in range(len(table)):
        boxes, labels = truth.clipped[truth.rows(row)], truth.label[truth.rows(row)]
        nearest = iou(table.clipped[table.rows(row), None], boxes).argmax(1)
        classes = np.log(0.03 + 0.91 * np.eye(3)[labels]) + rng.normal(0, 0.3, (len(labels), 3))
        yield Opinion(
            row,
            np.vstack([boxes + rng.normal(0, 1, boxes.shape), (0, 85, 15, 100)]),
            np.append(np.sort(rng.uniform(0.6, 0.9, len(boxes)))[::-1], 0.1),
            np.vstack([classes, np.log([0.4, 0.3, 0.3])]),
            classes[nearest],
            lambda boxes: (boxes, np.zeros((len(boxes), 0))),
        )


def ranked(truth, table):
    suspects, judged = ranking.rank(table, opinions(truth, table), "test")
    assert judged == len(table)
    return sorted(suspects, reverse=True)


@pytest.mark.parametrize("fitted", [2000, 30])
def test_each_kind_comes_first_with_its_fix(tmp_path, monkeypatch, fitted):
    monkeypatch.setattr(ranking, "FITTED_IMAGES", fitted)
    boxes = true_boxes(60)
    truth = table_of(tmp_path, boxes, 60)
    boxes[200] = (51, boxes[200][1] % 3 + 1, boxes[200][2])
    boxes[100] = (26, boxes[100][1], np.add(boxes[100][2], (14, 8, 0, 0)).tolist())
    boxes[8] = boxes[220]  # one object loses its label, and another gets a second
    suspects = ranked(truth, table_of(tmp_path, boxes, 60))
    first = {one.kind: one for one in suspects[:4]}
    rows = {"missing box": 8, "loose box": 100, "wrong class": 200, "duplicate": 220}
    assert first.keys() == rows.keys()
    for kind, row in rows.items():
        assert (first[kind].image, first[kind].new_class) == (truth.image[row], truth.label[row])
        assert iou(np.array(first[kind].new_box), truth.clipped[row]) > 0.85
    assert all(one.score < 0.1 for one in suspects[4:])


def test_crowds_are_not_judged_and_hide_what_is_in_them(tmp_path):
    boxes = true_boxes(40)
    truth = table_of(tmp_path, boxes, 40)
    boxes[:2] = [(1, 1, (0, 0, 200, 100), {"iscrowd": 1})]
    table = table_of(tmp_path, boxes, 40)
    assert [one for one in ranked(truth, table) if one.image == 0] == []
    table = table.select_boxes(~table.crowd)
    assert [one.kind for one in ranked(truth, table) if one.image == 0] == ["missing box"] * 2


def test_classes_that_always_share_a_box_are_no_duplicates(tmp_path):
    boxes = [(image, 1, box) for image, _, box in true_boxes(40)]
    truth = table_of(tmp_path, boxes, 40)

    def duplicates(twins):
        table = table_of(tmp_path, boxes + [(image, 2, box) for image, _, box in twins], 40)
        return [one for one in ranked(truth, table) if one.kind == "duplicate" and one.score > 0.5]

    assert duplicates(boxes[::4]) == []
    assert [one.new_class for one in duplicates(boxes[:1])] == [0]  # the judge's class stays


def test_images_without_labels_or_detections(tmp_path):
    truth = table_of(tmp_path, true_boxes(3), 3)
    table = truth.select_boxes(truth.image > 0)
    blind = (
        one._replace(boxes=one.boxes[:0], scores=one.scores[:0], box_classes=one.box_classes[:0])
        for one in opinions(truth, table)
    )
    assert ranking.rank(table, blind, "test") == ([], 3)
    assert ranking.rank(table, [], "test") == ([], 0)


def test_the_odds_are_those_of_bayes_rule():
    """Right labels give N(0, 1) and wrong ones, a tenth of all, N(4, 1)."""
    rng = np.random.default_rng(0)

    def cases(values):
        zeros = np.zeros(len(values), int)
        return Cases(np.reshape(values, (-1, 1)), zeros, zeros, zeros, zeros)

    real = rng.normal(4 * (rng.random(4000) < 0.1))
    odds = Odds(cases(real), cases(rng.normal(4, 1, 4000)), 1)
    assert odds.rate == pytest.approx(0.1, abs=0.02)
    x = np.array([0, 1, 2, 4.0])
    true, found = np.exp(4 * x - 8) / 9, odds.odds(cases(x))
    assert found / (1 + found) == pytest.approx(true / (1 + true), abs=0.1)
