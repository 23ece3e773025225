"""Counting one video's tracks: by class, and at each line and zone."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from detcli.tracking.places import LineWatch, Moment, Passage, Place, ZoneWatch
from detcli.tracking.tracker import Step


class Event(NamedTuple):
    """A track's passage at a place."""

    place: str
    label: str
    track: int
    passage: Passage


@dataclass
class _Watched:
    watches: list[LineWatch | ZoneWatch]
    label: str = ""


class Tally:
    """Takes a tracker's steps. It remembers only the tracks that have not ended."""

    def __init__(self, places: Sequence[Place], classes: Sequence[str]) -> None:
        self.places, self.classes = places, classes
        self.tracks = Counter[str]()  # those that have ended, by class
        self.passages = Counter[tuple[str, str, str]]()  # by place, class and direction
        self._watched: dict[int, _Watched] = {}
        self._entered_as: dict[tuple[int, str], str] = {}  # by track and zone
        self._before: Moment | None = None

    def add(self, step: Step, moment: Moment) -> list[Event]:
        """The events that this frame settles. They may have happened some frames ago."""
        events = []
        for track, label, box, first_box in step.seen:
            path = [(box, moment)]
            if track not in self._watched:
                self._watched[track] = _Watched([place.watch() for place in self.places])
                path.insert(0, (first_box, self._before or moment))  # before it was confirmed
            watched = self._watched[track]
            watched.label = self.classes[label]
            for place, watch in zip(self.places, watched.watches):
                passages = [passage for sighting in path for passage in watch.see(*sighting)]
                events += [self._count(place, track, passage) for passage in passages]
        self._before = moment
        return events + [event for track in step.ended for event in self._end(track, lost=True)]

    def finish(self) -> list[Event]:
        """The events that were still open at the video's end."""
        return [event for track in list(self._watched) for event in self._end(track, lost=False)]

    def rows(self) -> list[tuple[str, str, str, int]]:
        """Place, class, direction and count, for each class that was tracked; zeros too."""
        seen = {*self.tracks, *(watched.label for watched in self._watched.values())}
        seen |= {label for _, label, _ in self.passages}
        return [
            (place.name, label, direction, self.passages[place.name, label, direction])
            for place in self.places
            for label in self.classes
            if label in seen
            for direction in place.directions
        ]

    def caption(self, place: Place) -> str:
        """Its counts so far, over all classes."""
        totals = Counter[str]()
        for (name, _, direction), count in self.passages.items():
            if name == place.name:
                totals[direction] += count
        return f"{place.name}: " + ", ".join(f"{way} {totals[way]}" for way in place.directions)

    def _end(self, track: int, lost: bool) -> Iterator[Event]:
        for place, watch in zip(self.places, self._watched[track].watches):
            for passage in watch.end(lost):
                yield self._count(place, track, passage)
        self.tracks[self._watched.pop(track).label] += 1

    def _count(self, place: Place, track: int, passage: Passage) -> Event:
        # A track's class may change with more evidence; it leaves a zone as the class it entered.
        label = self._entered_as.pop((track, place.name), self._watched[track].label)
        if passage.direction == "in":
            self._entered_as[track, place.name] = label
        self.passages[place.name, label, passage.direction] += 1
        return Event(place.name, label, track, passage)
