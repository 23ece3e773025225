import numpy as np
import pytest

from detcli.tracking import motion
from detcli.tracking.tracker import Tracker


def box(x, y=100, side=20):
    return [x - side / 2, y - side / 2, x + side / 2, y + side / 2]


def ids(frames, rate=30):
    """`frames` hold detections: a box, and then maybe a class and a score. The threshold is 0.5."""
    tracker, found = Tracker(), []
    for number, frame in enumerate(frames):
        rows = np.array([[*row, *(0, 0.9)[len(row) - 4 :]] for row in frame]).reshape(-1, 6)
        labels, scores = rows[:, 4].astype(int), rows[:, 5]
        step = tracker.update(rows[:, :4], scores, labels, scores >= 0.5, number / rate)
        found.append(step.ids.tolist())
    return found


def test_the_filter_equals_the_textbooks_matrix_form():
    rng, states = np.random.default_rng(0), motion.start(np.array([box(50.0)]))
    x, p = np.array([50.0, 0]), np.diag([2.0, 1.25]) ** 2  # for the centre's x; the width stays 20
    for steps, measured in zip(rng.uniform(0.5, 6, 10), 50 + np.cumsum(rng.normal(3, 2, 10))):
        motion.predict(states, steps / 30)
        states = motion.corrected(states, np.array([box(measured)]))
        f = np.array([[1, steps], [0, 1]])
        x, p = f @ x, f @ p @ f.T + steps * np.diag([1, 0.125]) ** 2
        gain = p[:, 0] / (p[0, 0] + 1)
        x, p = x + gain * (measured - x[0]), p - np.outer(gain, p[0])
        assert states[0, :, 0] == pytest.approx([*x, p[0, 0], p[0, 1], p[1, 1]])


@pytest.mark.parametrize("rate", [5, 30])
def test_an_id_lasts_through_a_short_occlusion_and_no_longer(rate):
    def hidden_for(seconds):
        times = np.arange(0, seconds + 2, 1 / rate)
        return ids([[] if 1 < t < 1 + seconds else [box(60 * t)] for t in times], rate)[-1]

    assert (hidden_for(1.5), hidden_for(3)) == ([1], [2])


@pytest.mark.parametrize("seed", range(10))
def test_objects_that_pass_each_other_keep_their_ids(seed):
    rng = np.random.default_rng(seed)
    frames = [
        [box(*rng.normal((x, y), 0.7)) for x, y in ((3 * n, 100), (180 - 3 * n, 106))]
        for n in range(60)
    ]
    assert ids(frames)[-1] == [1, 2]


def test_an_object_is_followed_though_its_boxes_do_not_overlap():
    assert ids([[box(30 * n)] for n in range(6)], rate=2) == [[1]] * 6


def test_a_new_track_needs_two_frames_and_a_strong_detection():
    frames = [[], [box(0)], [], [[*box(0), 0, 0.3]], [[*box(0), 0, 0.3]], [box(0)], [box(0)]]
    assert ids(frames) == [[], [0], [], [0], [0], [0], [1]]


def test_a_doubt_about_its_class_leaves_an_object_one_track():
    car, truck = [*box(0), 0], [*box(1), 1]
    found = ids([[car], [truck], [truck, car], [truck, car], [truck]])
    assert [sum(frame) for frame in found] == [1] * 5
