"""Lines and zones, and when an object has crossed the one or entered the other.

An object is where its box's centre is. So that jitter counts for nothing, it has left a line, or
a zone's edge, only once its box is clear of it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from detcli.errors import UserError

Point = tuple[float, float]
Box = Sequence[float]  # xyxy
Coordinates = str | Sequence[float] | Sequence[Sequence[float]]
NEAR = 0.25  # of the way from a box's centre to its edge: any nearer to a line is on neither side
FARTHEST = 1e6  # pixels


class Moment(NamedTuple):
    """A frame's number and time."""

    frame: int
    seconds: float


class Passage(NamedTuple):
    """A crossing, an entry or an exit. An exit has the seconds that the object `stayed`."""

    direction: str
    moment: Moment
    stayed: float | None = None


@dataclass(frozen=True)
class Line:
    """A line segment. Directions are those on the screen, whichever end is given first."""

    name: str
    points: list[Point]

    @property
    def directions(self) -> tuple[str, str]:
        """Towards positive offsets, and towards negative ones."""
        x, y = self._normal()
        return ("right", "left") if abs(x) >= abs(y) else ("down", "up")

    def offset(self, box: Box) -> float:
        """The centre's signed distance from the line: 1 or -1 where the box just clears it."""
        (x, y), (left, top), normal = _centre(box), self.points[0], self._normal()
        return ((x - left) * normal[0] + (y - top) * normal[1]) / _reach(box, normal)

    def is_cut_by(self, start: Point, end: Point) -> bool:
        """Whether a move from one side to the other passes between the line's ends."""
        (x1, y1), (x2, y2) = start, end
        turns = [(x2 - x1) * (y - y1) - (y2 - y1) * (x - x1) for x, y in self.points]
        return turns[0] * turns[1] <= 0

    def watch(self) -> "LineWatch":
        """Follow one more object."""
        return LineWatch(self)

    def _normal(self) -> Point:
        (x1, y1), (x2, y2) = self.points
        x, y = y2 - y1, x1 - x2
        larger = x if abs(x) >= abs(y) else y
        return math.copysign(1, larger) * x, math.copysign(1, larger) * y


class LineWatch:
    """One object at one line."""

    def __init__(self, line: Line) -> None:
        self.line, self.offset = line, 0.0
        self.side = 0  # 1 or -1: where it came from; 0 while it has only been on the line
        self.centre: Point = (0, 0)
        self.crossed: Moment | None = None  # when its centre last left that side across the line

    def see(self, box: Box, moment: Moment) -> Iterator[Passage]:
        """Take its box in the next frame."""
        offset, centre = self.line.offset(box), _centre(box)
        if self.offset * self.side >= 0 > offset * self.side:
            self.crossed = moment if self.line.is_cut_by(self.centre, centre) else None
        self.offset, self.centre = offset, centre
        if abs(offset) >= (1 if self.side else NEAR):
            if offset * self.side < 0:
                yield from self.end()
            self.side, self.crossed = (1 if offset > 0 else -1), None

    def end(self, lost: bool = False) -> Iterator[Passage]:
        """A crossing counts even if the object is last seen on the line."""
        if self.crossed and self.offset * self.side < NEAR:
            yield Passage(self.line.directions[0 if self.side < 0 else 1], self.crossed)


@dataclass(frozen=True)
class Zone:
    """A polygon."""

    name: str
    points: list[Point]
    directions = ("in", "out")

    def holds(self, box: Box) -> bool:
        """Whether the box's centre is inside."""
        return cv2.pointPolygonTest(np.array(self.points, np.float32), _centre(box), False) >= 0

    def touches(self, box: Box) -> bool:
        """Whether an edge of the polygon passes through the box."""
        x1, y1, x2, y2 = map(round, box)
        corners = [(round(x), round(y)) for x, y in self.points]
        edges = zip(corners, corners[1:] + corners[:1])
        return any(cv2.clipLine((x1, y1, x2 - x1, y2 - y1), *edge)[0] for edge in edges)

    def watch(self) -> "ZoneWatch":
        """Follow one more object."""
        return ZoneWatch(self)


class ZoneWatch:
    """One object at one zone."""

    def __init__(self, zone: Zone) -> None:
        self.zone, self.last = zone, Moment(0, 0)
        self.entered: Moment | None = None
        self.left: Moment | None = None  # since when its centre has been outside again

    def see(self, box: Box, moment: Moment) -> Iterator[Passage]:
        """Take its box in the next frame."""
        self.last = moment
        if self.zone.holds(box):
            self.left = None
            if self.entered is None:
                self.entered = moment
                yield Passage("in", moment)
        elif self.entered:
            self.left = self.left or moment
            if not self.zone.touches(box):
                yield from self.end()

    def end(self, lost: bool = False) -> Iterator[Passage]:
        """An object that is `lost` inside left when it was last seen. At a video's end it stays."""
        left = self.left or (self.last if lost else None)
        if self.entered and left:
            yield Passage("out", left, round(left.seconds - self.entered.seconds, 3))
        self.entered = self.left = None


Place = Line | Zone


def parse_places(lines: Sequence[Coordinates], zones: Sequence[Coordinates]) -> list[Place]:
    """The places of `--line` and `--zone`, numbered in their order."""
    places: list[Place] = []
    for number, given in enumerate([lines] if isinstance(lines, str) else lines, 1):
        points = _points(given)
        if len(points) != 2 or points[0] == points[1]:
            raise UserError(f"--line {given}: give two different points in pixels: X1,Y1,X2,Y2.")
        places.append(Line(f"line-{number}", points))
    for number, given in enumerate([zones] if isinstance(zones, str) else zones, 1):
        points = _points(given)
        if len(points) < 3 or np.linalg.matrix_rank(np.subtract(points, points[0])) < 2:
            raise UserError(
                f"--zone {given}: give three or more corners in pixels, in order around an area: "
                "X1,Y1,X2,Y2,X3,Y3,..."
            )
        places.append(Zone(f"zone-{number}", points))
    for place in places:
        if np.abs(place.points).max() <= 1:
            raise UserError(f"{place.name}: give its points in pixels, not as shares of the frame.")
    return places


def is_in_view(place: Place, width: int, height: int) -> bool:
    """Whether any of the place lies within a frame of this size."""
    outline, frame = Zone(place.name, place.points), (0, 0, width, height)
    return outline.touches(frame) or outline.holds(frame)


def _points(given: Coordinates) -> list[Point]:
    """No points, if it is not pairs of sensible numbers."""
    try:
        values = given.replace(",", " ").split() if isinstance(given, str) else given
        points = np.array(values, float).reshape(-1, 2)
    except ValueError:
        return []
    return [(x, y) for x, y in points.tolist()] if (np.abs(points) < FARTHEST).all() else []


def _centre(box: Box) -> Point:
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2


def _reach(box: Box, normal: Point) -> float:
    """How far the box extends from its centre along `normal`, times that vector's length."""
    return (abs(normal[0]) * (box[2] - box[0]) + abs(normal[1]) * (box[3] - box[1])) / 2
