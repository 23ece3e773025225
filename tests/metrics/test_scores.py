import copy
import subprocess
import sys

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import detcli
from detcli.errors import UserError
from detcli.metrics.scores import METRICS
from tests.samples import SHARED, coco_json, needs_real_data, random_problem, results_json, write

A, B, NOWHERE = (0, 0, 10, 10), (20, 20, 10, 10), (60, 0, 10, 10)
TWO = coco_json([(1, 1, A), (1, 1, B)])


@pytest.fixture
def score(tmp_path):
    def run(truth, rows, metric="coco-fast", **options):
        rows = results_json(rows) if rows and isinstance(rows[0], tuple) else rows
        files = {
            "data": write(tmp_path / "t.json", truth),
            "results": write(tmp_path / "r.json", rows),
        }
        return detcli.evaluate(**files, metric=metric, **options)

    return run


def plain_pycocotools(truth, rows):
    index = COCO()
    index.dataset = {"info": {}, **copy.deepcopy(truth)}
    index.createIndex()
    scorer = COCOeval(index, index.loadRes(copy.deepcopy(rows)), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    per_class = scorer.eval["precision"][:, :, :, 0, -1].mean((0, 1))
    return [None if value == -1 else value for value in (*scorer.stats, *per_class)]


@pytest.mark.parametrize("seed", range(60))
def test_both_coco_metrics_equal_pycocotools(score, seed):
    truth, rows = random_problem(seed)
    expected = plain_pycocotools(truth, rows)
    for metric in ("coco-fast", "coco")[: 2 if seed < 10 else 1]:
        found = score(truth, rows, metric)
        assert [*found.stats, *found.per_class.values()] == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(("seed", "chunk"), [(0, 1), (1, 7), (2, 50), (3, 7), (4, 150)])
def test_pycocotools_in_chunks_equals_pycocotools_at_once(score, monkeypatch, seed, chunk):
    monkeypatch.setattr("detcli.metrics.reference.CHUNK", chunk)
    truth, rows = random_problem(seed)
    found = score(truth, rows, "coco")
    expected = plain_pycocotools(truth, rows)
    assert [*found.stats, *found.per_class.values()] == pytest.approx(expected, abs=1e-12)
    capped = [score(truth, rows, name, max_dets=3).stats for name in ("coco", "coco-fast")]
    assert capped[0] == pytest.approx(capped[1], abs=1e-12)


def test_many_detections_take_the_threaded_path_to_the_same_answer(score):
    truth, rows = random_problem(3)
    # Far away and last in rank, these can change nothing.
    padding = results_json([(1, n % 2 + 1, [900, 900, 5, 5], -1.0) for n in range(60_000)])
    assert score(truth, rows + padding).stats == score(truth, rows).stats


def devkit_ap(truth, rows, label):
    """The VOC devkit's loop, written out plainly, with crowds as its difficult objects."""
    objects = [dict(a) for a in truth["annotations"] if a["category_id"] == label]
    verdicts = []
    for row in sorted(rows, key=lambda row: (-row["score"], row["image_id"])):
        if row["category_id"] != label:
            continue
        (x, y, w, h), best, target = row["bbox"], 0, None
        for item in (item for item in objects if item["image_id"] == row["image_id"]):
            u, v, s, t = item["bbox"]
            shared = max(min(x + w, u + s) - max(x, u), 0) * max(min(y + h, v + t) - max(y, v), 0)
            if (iou := shared / (w * h + s * t - shared)) > best:
                best, target = iou, item
        if best < 0.5:
            verdicts.append(False)
        elif not target["iscrowd"]:
            verdicts.append("taken" not in target)
            target["taken"] = True
    total = sum(not item["iscrowd"] for item in objects)
    precision = np.cumsum(verdicts) / np.arange(1, len(verdicts) + 1)
    return sum(precision[i:].max() for i in np.flatnonzero(verdicts)) / total if total else None


@pytest.mark.parametrize("seed", range(20))
def test_ap50_follows_the_devkit(score, seed):
    truth, rows = random_problem(seed)
    expected = [devkit_ap(truth, rows, category["id"]) for category in truth["categories"]]
    assert list(score(truth, rows, "ap50").per_class.values()) == pytest.approx(expected, abs=1e-12)


def test_worked_values(score):
    ranked = [(1, 1, A, 0.9), (1, 1, NOWHERE, 0.8), (1, 1, B, 0.7)]
    assert score(TWO, ranked, "ap50").ap == pytest.approx(5 / 6)
    assert score(TWO, ranked, "voc07").ap == pytest.approx((6 + 5 * 2 / 3) / 11)
    assert score(TWO, ranked[:1], "ap50").ap == 0.5
    assert score(TWO, ranked[:1]).ap == pytest.approx(51 / 101)
    shifted = [(1, 1, (0, 0, 10, 4.6), 0.9)]  # IoU 0.46, or 0.51 with inclusive pixels
    assert score(TWO, shifted, "ap50").ap == 0
    assert (
        score(TWO, shifted, "ap50", inclusive=True).ap
        == score(TWO, shifted, "ap50", iou=0.4).ap
        == 0.5
    )


@pytest.mark.parametrize("metric", METRICS)
class TestEveryMetric:
    def test_no_detections(self, score, metric):
        assert score(TWO, [], metric).ap == 0

    def test_odd_ids_and_missing_fields_change_nothing(self, score, metric):
        truth = coco_json([("x", 0, A), ("x", 0, B)])
        truth["images"][0]["id"] = "x"
        truth["categories"] = [{"id": 90, "name": "unused"}, {"id": 0, "name": "cat"}]
        for annotation in truth["annotations"]:
            del annotation["area"], annotation["iscrowd"]
            annotation["id"] = 0
        found = score(truth, [("x", 0, A, 0.9), ("x", 0, B, 0.8), ("x", 90, B, 1)], metric)
        assert found.per_class == {"unused": None, "cat": pytest.approx(1)}
        assert found.ap == pytest.approx(1)

    @pytest.mark.parametrize("mark", [{"iscrowd": 1}, {"attributes": {"difficult": True}}])
    def test_an_ignored_object_counts_neither_way(self, score, metric, mark, notes):
        truth = coco_json([(1, 1, A), (1, 1, B, mark), (1, 1, NOWHERE, mark)])
        assert score(
            truth, [(1, 1, B, 0.9), (1, 1, B, 0.9), (1, 1, A, 0.5)], metric
        ).ap == pytest.approx(1)
        assert any("as crowds" in n for n in notes) == ("coco" in metric and "attributes" in mark)

    def test_false_positives_on_an_empty_image_count(self, score, metric):
        truth = coco_json([(1, 1, A)], images=2)
        assert score(truth, [(2, 1, A, 0.9), (1, 1, A, 0.5)], metric).ap == pytest.approx(0.5)

    @pytest.mark.parametrize(
        ("row", "cause"),
        [
            ((0, 1, A, 1), "unknown image_id 0"),
            ((1, 0, A, 1), "unknown category_id 0.*index"),
            ((1, 1, (0, 0, np.nan, 1), 1), "NaN"),
            ((1, 1, A, "nan"), "NaN"),
            ((1, 1, (9, 9, -1, 1), 1), "negative"),
        ],
    )
    def test_bad_results(self, score, metric, row, cause):
        with pytest.raises(UserError, match=cause):
            score(TWO, [row], metric)

    def test_the_cap_is_announced_and_can_be_raised(self, score, metric, notes):
        objects = [(1, 1, (20 * n, 0, 10, 10)) for n in range(200)]
        truth, rows = coco_json(objects), [(*item, 0.9) for item in objects]
        capped = metric.startswith("coco")
        assert score(truth, rows, metric).ap == pytest.approx(51 / 101 if capped else 1)
        assert any("--max-dets" in note for note in notes) == capped
        assert score(truth, rows, metric, max_dets=200).ap == pytest.approx(1)


def test_results_may_name_images_by_file(score):
    assert score(TWO, [("1.jpg", 1, A, 0.9), ("1", 1, B, 0.9)]).ap == pytest.approx(1)


def test_scoring_a_file_does_not_import_torch(tmp_path):
    files = write(tmp_path / "r.json", []), write(tmp_path / "t.json", TWO)
    code = "import sys, detcli; detcli.evaluate(results='{}', data='{}', report='r.html'); "
    check = "sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code.format(*files) + check], check=True)


@needs_real_data
def test_known_answers():
    def run(name, **options):
        folder = SHARED / "scoring" / name
        return detcli.evaluate(
            results=folder / "results.json", data=folder / "truth.json", **options
        )

    expected = "0.504581 0.696973 0.572982 0.585626 0.519400 0.501398 "
    expected += "0.386813 0.593680 0.595353 0.639811 0.566421 0.564291"
    for metric in ("coco", "coco-fast"):
        assert [f"{value:.6f}" for value in run("cocoapi", metric=metric).stats] == expected.split()
    assert round(run("padilla", metric="ap50", iou=0.3).ap, 4) == 0.2254
    assert round(run("padilla", metric="ap50", iou=0.3, inclusive=True).ap, 4) == 0.2457
    assert round(run("padilla", metric="voc07", iou=0.3, inclusive=True).ap, 4) == 0.2684
