import msgspec
import numpy as np
import pytest

from detcli.data.read import read_dataset
from detcli.metrics.calibration import Calibration, fit_calibration, outcomes
from detcli.metrics.read import read_results
from detcli.metrics.thresholds import Counts, class_curves, total
from tests.samples import coco_json, random_problem, results_json, write


def loaded(folder, truth, rows):
    table = read_dataset(write(folder / "t.json", truth)).splits["train"]
    return table, read_results(write(folder / "r.json", rows), table)


def test_a_worked_example(tmp_path):
    a, b, c, d, nothing = ((x, 0, 10, 10) for x in range(0, 100, 20))
    truth = coco_json([(1, 1, box) for box in (a, b, c, d)] + [(1, 2, a)], 1, ["cat", "dog", "eel"])
    rows = zip((a, nothing, b, c, nothing), (0.9, 0.8, 0.6, 0.4, 0.4))
    curves = class_curves(*loaded(tmp_path, truth, results_json((1, 1, *row) for row in rows)))
    assert [curves["cat"].at(t)[:2] for t in (0.95, 0.9, 0.6, 0.4)] == [
        (0, 0),
        (1, 0),
        (2, 1),
        (3, 2),
    ]
    assert total(curve.at(0.5) for curve in curves.values()) == Counts(2, 1, 5)
    front = curves["cat"].front()
    assert front.pick("recall", 0.5) == (0.5, (2, 1, 4), True)
    assert front.pick("precision", 0.7) == (0.85, (1, 0, 4), True)
    assert front.pick("recall", 0.9) == (0.398, (3, 2, 4), False)
    assert curves["dog"].front().pick("recall", 0.5) is None
    assert (curves["eel"].at(0).precision, curves["eel"].at(0).recall) == (None, None)


@pytest.mark.parametrize("seed", range(12))
def test_a_stored_pick_is_the_best_of_all_thresholds(tmp_path, seed):
    table, raw = loaded(tmp_path, *random_problem(seed))
    stored = msgspec.json.encode(fit_calibration(outcomes(table, raw)))
    calibration = msgspec.json.decode(stored, type=Calibration)
    results = calibration.applied(raw)

    def counted(label, threshold):
        seen = outcomes(
            table.select_boxes(table.label == label),
            results.select((results.label == label) & (results.score >= threshold)),
        )
        return Counts(seen.tp.sum(), (~seen.tp).sum(), seen.objects)

    for label, name in enumerate(table.classes):
        useful = [c for t in np.unique(results.score) if (c := counted(label, t)).tp]
        for figure, other in (("recall", "precision"), ("precision", "recall")):
            for target in (0.05, 0.3, 0.5, 0.9, 1):
                pick = calibration.fronts[name].pick(figure, target)
                assert (pick is None) == (not useful)
                if pick is None:
                    continue
                enough = [getattr(c, other) for c in useful if getattr(c, figure) >= target]
                assert pick.counts == counted(label, pick.threshold)
                assert pick.reached == bool(enough)
                if enough:
                    assert getattr(pick.counts, other) == max(enough)
                else:
                    assert getattr(pick.counts, figure) == max(getattr(c, figure) for c in useful)
