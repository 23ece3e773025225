import numpy as np
import pytest

import detcli
from detcli.data.read import read_dataset
from detcli.metrics import calibration
from detcli.metrics.analysis import Kind, analyse
from detcli.metrics.matching import match
from detcli.metrics.precision import COCO_POINTS, accumulate
from detcli.metrics.read import read_results
from detcli.metrics.scores import COCO_RULES, Metric
from tests.samples import coco_json, random_problem, results_json, write

A, B, C = ((x, 0, 10, 10) for x in (0, 30, 60))


def loaded(folder, truth, rows):
    table = read_dataset(write(folder / "t.json", truth)).splits["train"]
    return table, read_results(write(folder / "r.json", rows), table)


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ((1, 1, C, 0.8), Kind.WRONG_CLASS),
        ((1, 1, (30, 0, 10, 3), 0.8), Kind.LOOSE_BOX),
        ((1, 1, (60, 0, 10, 3), 0.8), Kind.BOTH),
        ((1, 1, A, 0.8), Kind.DUPLICATE),
        ((1, 1, (90, 0, 9, 9), 0.8), Kind.BACKGROUND),
    ],
)
def test_one_error_takes_all_the_lost_ap(tmp_path, error, kind):
    truth = coco_json([(1, 1, A), (1, 1, B), (1, 2, C)], 1, ["cat", "dog"])
    rows = results_json([(1, 1, A, 0.9), error, (1, 1, B, 0.7), (1, 2, C, 0.6)])
    analysis = analyse(*loaded(tmp_path, truth, rows))
    assert analysis.kind.tolist() == [Kind.TRUE_POSITIVE, kind, *[Kind.TRUE_POSITIVE] * 2]
    lost = {name: value for name, value in analysis.lost_ap().items() if value}
    assert lost == {kind.title: pytest.approx(50 / 101 / 3 / 2)}
    assert analysis.suspects().tolist() == (
        [1] if kind in (Kind.WRONG_CLASS, Kind.BACKGROUND) else []
    )


def test_false_negatives_and_confusions(tmp_path):
    truth = coco_json([(1, 1, A), (1, 1, B), (1, 2, C)], 1, ["cat", "dog"])
    analysis = analyse(*loaded(tmp_path, truth, results_json([(1, 1, A, 0.9), (1, 1, C, 0.8)])))
    lost = analysis.lost_ap()
    assert (lost["wrong class"], lost["false negative"]) == pytest.approx((0.5, 25 / 101))
    assert analysis.confusion(0.5).tolist() == [[1, 0, 1], [1, 0, 0], [0, 0, 0]]
    assert analysis.confusion(0.85).tolist() == [[1, 0, 1], [0, 0, 1], [0, 0, 0]]
    assert analysis.mistakes_per_image(0.5).tolist() == [3]
    assert [analysis.confused(score).tolist() for score in (0.5, 0.85)] == [[1], []]
    counts = {kind: count for kind, count in analysis.counts(0.5).items() if count}
    assert counts == {"wrong class": 1, "false negative": 2}


@pytest.mark.parametrize("seed", range(5))
def test_weighting_images_equals_repeating_them(tmp_path, seed):
    truth, rows = random_problem(seed)
    rng = np.random.default_rng(seed)
    rows = [row | {"score": rng.random()} for row in rows]
    table, results = loaded(tmp_path, truth, rows)
    weights = dict(zip(table.ids.tolist(), rng.permutation(np.arange(len(table)) % 3 + 1).tolist()))
    curves = accumulate(
        table, match(table, results, COCO_RULES), COCO_POINTS, np.array([*weights.values()])
    )

    def repeated(items, key):
        return [
            item | {key: 10 * item[key] + n} for item in items for n in range(weights[item[key]])
        ]

    truth |= {
        "images": repeated(truth["images"], "id"),
        "annotations": repeated(truth["annotations"], "image_id"),
    }
    expected = Metric().score(*loaded(tmp_path, truth, repeated(rows, "image_id"))).ap
    assert np.nanmean(curves.precision[0]) == pytest.approx(expected, abs=1e-12)


def test_one_image_is_no_proof(tmp_path, cli):
    boxes = [(n, 1, A) for n in range(1, 20)] + [(20, 2, A)]
    truth = write(tmp_path / "t.json", coco_json(boxes, 20, ("cat", "dog")))
    none = write(tmp_path / "none.json", [])
    every = write(tmp_path / "every.json", results_json([(*box, 0.9) for box in boxes]))
    found = detcli.compare(none, every, data=truth).per_class
    assert [(d.difference, d.real) for d in found.values()] == [(1, True), (1, False)]
    assert "too few images" in cli("compare", none, every, "--data", truth).out


def test_compare_tells_a_real_gap_from_a_chance_one(tmp_path):
    truth = write(tmp_path / "t.json", coco_json([(n, 1, A) for n in range(1, 61)], 60))

    def found(name, images):
        return write(tmp_path / f"{name}.json", results_json([(n, 1, A, 0.9) for n in images]))

    base = found("base", range(1, 31))
    # Pairing matters: ten more true positives are within the spread of either score alone.
    better = detcli.compare(base, found("more", range(1, 41)), data=truth).ap
    assert better.real and better.interval.low < 1 / 6 < better.interval.high
    assert not detcli.compare(base, found("other", range(28, 61)), data=truth).ap.real
    assert detcli.compare(base, base, data=truth).ap.interval == (0, 0)


def drawn(chance, count=20_000):
    rng = np.random.default_rng(0)
    score = rng.random(count)
    tp = rng.random(count) < chance(score)
    return calibration.Outcomes(np.arange(count), score, tp, int(tp.sum()))


def test_calibration_recovers_a_known_distortion():
    seen = drawn(lambda score: score**3)
    fitted = calibration.fit_calibration(seen)
    grid = np.array([0.3, 0.6, 0.9])
    assert fitted.apply(grid) == pytest.approx(grid**3, abs=0.02)
    assert fitted.invert(fitted.apply(grid)[1]) == pytest.approx(0.6)
    assert calibration.reliability(seen.score, seen.tp).error > 0.2
    assert calibration.reliability(calibration.cross_validated(seen), seen.tp).error < 0.02


@pytest.mark.parametrize("chance", [lambda s: 1 - s, lambda s: s > 0.5, lambda s: 0, lambda s: 1])
@pytest.mark.parametrize("count", [0, 3, 5000])
def test_calibration_is_strictly_increasing_whatever_it_sees(chance, count):
    fitted = calibration.fit_calibration(drawn(chance, count))
    assert (np.diff(fitted.apply(np.linspace(0.001, 0.9999, 2000))) > 0).all()
    assert 0 < fitted.threshold < 1


def test_the_threshold_has_the_best_f1():
    score, tp = np.array([0.9, 0.8, 0.6, 0.4, 0.3, 0.2]), np.array([1, 0, 1, 0, 0, 0]) > 0
    assert calibration.best_threshold(calibration.Outcomes(score, score, tp, 2)) == pytest.approx(
        0.5
    )
