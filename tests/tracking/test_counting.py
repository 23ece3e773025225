import numpy as np
import pytest

from detcli.tracking.counting import Tally
from detcli.tracking.places import Moment, parse_places
from detcli.tracking.tracker import Sighting, Step

SQUARE = "100,100,200,100,200,200,100,200"


def passages(path, lines=(), zones=(), lost=False):
    """Direction and frame of each event of a 20 px box whose centre follows `path`."""
    tally, events = Tally(parse_places(lines, zones), ["cat"]), []
    boxes = [[x - 10, y - 10, x + 10, y + 10] for x, y in path]
    for number, box in enumerate(boxes):
        ended = [1] if lost and number == len(boxes) - 1 else []
        step = Step(None, None, [Sighting(1, 0, box, boxes[0])], ended)
        events += tally.add(step, Moment(number, number / 10))
    return [
        (event.passage.direction, event.passage.moment.frame) for event in events + tally.finish()
    ]


def along(*xs, y=150):
    return [(x, y) for x in xs]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (along(60, 95, 105, 140), [("right", 2)]),
        (along(140, 60, 140), [("left", 1), ("right", 2)]),
        (along(60, 100, 100, 140), [("right", 3)]),
        (along(60, 104, 96, 108, 93, 104, 140), [("right", 5)]),  # it hovers, and goes on
        (along(60, 104, 96, 104, 60), []),  # or goes back
        (along(60, 103, 99, 103, 99), [("right", 3)]),  # or is last seen there
        (along(101, 99, 102, 98, 101), []),  # it never was anywhere else
        (along(60, 140, y=250), []),  # past the line's end
        ([(60, 250), (140, 250), (140, 150), (60, 150)], [("left", 3)]),
    ],
)
@pytest.mark.parametrize("line", ["100,100,100,200", "100,200,100,100"])
def test_crossings(line, path, expected):
    assert passages(path, [line]) == expected


def test_a_flat_line_is_crossed_up_and_down():
    assert passages([(50, 0), (50, 99), (50, 0)], [[(0, 60), (99, 40)]]) == [("down", 1), ("up", 2)]


@pytest.mark.parametrize("seed", range(20))
def test_the_net_count_of_a_random_walk_is_its_change_of_side(seed):
    rng = np.random.default_rng(seed)
    start, end = rng.choice([-80, 80], 2)
    xs = np.linspace(start, end, 200) + np.r_[0, rng.normal(0, 25, 198), 0]
    found = [direction for direction, _ in passages(along(*xs), ["0,0,0,300"])]
    assert found.count("right") - found.count("left") == (end - start) / 160


@pytest.mark.parametrize(
    ("path", "lost", "expected"),
    [
        (along(60, 110, 190, 205, 240), False, [("in", 1), ("out", 3)]),
        (along(60, 104, 95, 104, 95, 60), False, [("in", 1), ("out", 4)]),
        (along(150, 60, 150), False, [("in", 0), ("out", 1), ("in", 2)]),
        (along(60, 150, 160), True, [("in", 1), ("out", 2)]),
        (along(60, 150, 240, y=95), True, []),
    ],
)
def test_entries_and_exits(path, lost, expected):
    assert passages(path, zones=[SQUARE], lost=lost) == expected


def test_a_zone_may_be_smaller_than_the_object_or_concave():
    assert len(passages(along(60, 103, 140), zones=["100,148,106,148,106,154,100,154"])) == 2
    cup = "100,100,120,100,120,180,180,180,180,100,200,100,200,200,100,200"
    assert len(passages(along(60, 110, 150, 190, 240), zones=[cup])) == 4


def test_a_crossing_before_the_track_was_confirmed_counts():
    tally = Tally(parse_places(["100,0,100,99"], []), ["cat"])
    step = Step(None, None, [Sighting(1, 0, [115, 0, 135, 20], [80, 0, 100, 20])], [])
    tally.add(step, Moment(1, 0.1))
    assert tally.rows() == [("line-1", "cat", "right", 1), ("line-1", "cat", "left", 0)]
