"""What is saved of videos: a line of JSON per frame, the drawn video, and counts and events."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from datetime import datetime
from typing import NamedTuple

import msgspec

from detcli.drawing.boxes import draw_outline
from detcli.errors import UserError
from detcli.files import csv_lines, write_file
from detcli.inference.detections import Prediction
from detcli.inference.video import Frame
from detcli.saving.names import Shelf, as_text, source_stem
from detcli.saving.outputs import Output, Pixels
from detcli.tracking.counting import Event, Tally
from detcli.tracking.places import Moment, Place, is_in_view

COUNT_COLUMNS = ("source", "place", "class", "direction", "count")
EVENT_COLUMNS = (*COUNT_COLUMNS[:4], "track", "frame", "seconds", "stayed", "time")


class Count(NamedTuple):
    """A row of `counts.csv`."""

    source: str
    place: str
    label: str
    direction: str
    total: int


class Videos(Output):
    """The outputs of one video after another. Their counts and events share two files."""

    def __init__(self, shelf: Shelf, places: Sequence[Place], draw: bool) -> None:
        self.shelf, self.places, self.draw = shelf, places, draw
        self.counts: list[Count] = []  # of the videos that have ended
        self.tracks = Counter[str]()  # likewise, by class
        self._source: str | None = None
        self._open = ExitStack()  # ends the present video
        if places:
            self._counts_file = shelf.new_file("counts", ".csv", listed=True)
            self._events_file = shelf.new_file("events", ".csv", listed=True)
            self._counts_file.write_bytes(csv_lines([COUNT_COLUMNS]))
            self._events_file.write_bytes(csv_lines([EVENT_COLUMNS]))

    def add(self, prediction: Prediction, pixels: Pixels) -> None:
        if (frame := prediction.frame) is None:
            return
        if prediction.file != self._source:
            self._start(prediction, frame)
        line = prediction.to_json() | {"file": as_text(str(prediction.file))}
        self._lines.write(msgspec.json.encode(line) + b"\n")
        self._lines.flush()
        if prediction.step:
            events = self._tally.add(prediction.step, Moment(frame.number, frame.seconds))
            self._write_events(events)
            if events and frame.began is not None:  # a live source's counts are read as they grow
                self._write_counts()
        if self.draw:
            drawn = prediction.draw(frame.pixels)
            for place in self.places:
                draw_outline(drawn, place.points, self._tally.caption(place))
            self._writer.write(drawn, frame.seconds)

    def close(self) -> None:
        self._open.close()

    def _start(self, prediction: Prediction, first: Frame) -> None:
        self._open.close()
        for place in self.places:
            if not is_in_view(place, prediction.width, prediction.height):
                raise UserError(
                    f"{prediction.file}: {place.name} lies outside its frames, which are "
                    f"{prediction.width} x {prediction.height} pixels."
                )
        stem, self._source, self._began = source_stem(prediction), prediction.file, first.began
        self._tally = Tally(self.places, prediction.classes)
        self._open.callback(self._finish_counting)
        self._lines = self._open.enter_context(self.shelf.open(stem, ".jsonl"))
        if self.draw:
            from detcli.saving.encoding import VideoWriter  # images do without PyAV

            file = self.shelf.new_file(stem, ".mp4", listed=True)
            self._writer = self._open.enter_context(closing(VideoWriter(file, first)))

    def _finish_counting(self) -> None:
        self._write_events(self._tally.finish())
        self.tracks += self._tally.tracks
        if self.places:
            self.counts = self._write_counts()

    def _write_counts(self) -> list[Count]:
        counts = self.counts + [Count(str(self._source), *row) for row in self._tally.rows()]
        write_file(self._counts_file, csv_lines([COUNT_COLUMNS, *counts]), own=True)
        return counts

    def _write_events(self, events: list[Event]) -> None:
        if events:
            with self._events_file.open("ab") as file:
                file.write(csv_lines(map(self._event_row, events)))

    def _event_row(self, event: Event) -> tuple[object, ...]:
        place, label, track, (direction, moment, stayed) = event
        clock = None
        if self._began is not None:
            local = datetime.fromtimestamp(self._began + moment.seconds).astimezone()
            clock = local.isoformat(timespec="milliseconds")
        return (self._source, place, label, direction, track, *moment, stayed, clock)
