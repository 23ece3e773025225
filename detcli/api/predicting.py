"""Predicting on files, videos and streams, and saving what is found."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from detcli.api.loading import load
from detcli.api.options import refuse_options
from detcli.console import log, plural, progress
from detcli.errors import UserError
from detcli.files import RUNS, PathLike, numbered
from detcli.inference.detections import Prediction, Predictions
from detcli.inference.inputs import Page, expand
from detcli.inference.selection import Names, Score
from detcli.inference.video import Video
from detcli.interrupts import deferred_signals
from detcli.metrics.thresholds import Counts, Pick, total
from detcli.saving.folder import PredictionFolder, kinds_to_save
from detcli.saving.videos import Count
from detcli.tracking.places import Coordinates, parse_places


@dataclass
class Predicted:
    """What `predict` did. `stopped` says that a signal cut it short; what it saved is whole."""

    folder: Path
    predictions: Predictions = field(default_factory=Predictions)
    count: int = 0  # of images and frames
    detections: Counter[str] = field(default_factory=Counter)  # by class
    images: Counter[str] = field(default_factory=Counter)  # and frames, that show each class
    tracks: Counter[str] = field(default_factory=Counter)  # by class
    counts: list[Count] = field(default_factory=list)  # at the lines and zones
    unreadable: list[UserError] = field(default_factory=list)
    stopped: bool = False


def predict(
    sources: Any,
    model: PathLike | None = None,
    *,
    score: Score = None,
    recall: float | None = None,
    precision: float | None = None,
    classes: Names | None = None,
    every: int | None = None,
    track: bool = False,
    lines: Sequence[Coordinates] = (),
    zones: Sequence[Coordinates] = (),
    save: str | Sequence[str] | None = None,
    out: PathLike | None = None,
    draw: bool = True,
    callback: Callable[[Prediction], object] | None = None,
    **options: Any,
) -> Predicted:
    """Detect in files, folders, globs, videos, streams and cameras, and save the results into
    `out`, or a new folder under `runs/`. The `options` are those of `load`.

    Objects are counted at `lines` and in `zones`, each of which is a list of points in pixels.
    With a `callback`, each prediction goes to it and none is kept, so that memory stays flat.
    """
    kinds, places = kinds_to_save(save, draw), parse_places(lines, zones)
    inputs = _saveable(sources)
    videos = [source for source in inputs if isinstance(source, Video)]
    files = [source for source in inputs if not isinstance(source, Video)]
    if not videos:
        asked = {"track": track or None, "line": len(lines) or None, "zone": len(zones) or None}
        refuse_options("images, only on videos", every=every, **asked)
    every = 1 if every is None else every
    predictor = load(model, **options)
    thresholds, picks = predictor.selection(score, recall, precision, classes)
    wanted = [name for name, value in zip(predictor.classes, thresholds) if value <= 1]
    if picks:
        _explain(picks, f"recall {recall:g}" if recall else f"precision {precision:g}")

    expected = len(files) + sum(-(-video.length() // max(every, 1)) for video in videos)
    done = Predicted(Path(out).expanduser() if out else numbered(RUNS / "predict"))
    folder = PredictionFolder(done.folder, predictor.card, files, kinds, places, wanted)
    with deferred_signals() as interrupted, closing(folder):
        stream = predictor.stream(
            inputs,
            score,
            done.unreadable.append,
            recall=recall,
            precision=precision,
            classes=classes,
            every=every,
            track=track or bool(places),
            stop=interrupted,
        )
        with closing(stream):
            for prediction in progress(stream, total=expected or None, unit=" images"):
                folder.add(prediction)
                done.count += 1
                done.detections.update(prediction.labels)
                done.images.update(set(prediction.labels))
                if callback is None:
                    done.predictions.append(prediction.without_pixels())
                else:
                    callback(prediction)
                if interrupted.is_set():
                    # A live source has no other end.
                    done.stopped = prediction.frame is None or prediction.frame.began is None
                    break
    done.tracks, done.counts = folder.videos.tracks, folder.videos.counts
    if done.count:
        log.info(f"Saved in {done.folder}: {', '.join(folder.shelf.listed)}")
    return done


def _saveable(sources: Any) -> list[str | Page | Video]:
    """The sources, each once."""
    inputs = expand(sources)
    named = [source for source in inputs if isinstance(source, str | Page | Video)]
    if len(named) < len(inputs):
        raise UserError("Only files are saved. For images in memory: detcli.load().predict(images)")
    named = list(dict.fromkeys(named))
    for source in named[:-1]:
        if isinstance(source, Video) and not source.is_file:
            raise UserError(
                f"{source} may never end, so it must be the last source. For several streams or "
                "cameras, run a command for each."
            )
    return named


def _explain(picks: dict[str, Pick | None], target: str) -> None:
    """Tell each class's threshold, and what it gave on validation."""
    log.info(f"Thresholds for {target}, and what they give on the run's validation images:")
    for name, pick in picks.items():
        if pick is None:
            log.warning(
                f"  {name}: {target} cannot be reached, as there is no true positive to go by. "
                "It keeps the default threshold."
            )
        elif pick.reached:
            log.info(f"  {name}: score {pick.threshold}, {_figures(pick.counts)}")
        else:
            nearest = f"score {pick.threshold}, {_figures(pick.counts)}"
            log.warning(f"  {name}: {target} cannot be reached. The nearest is used: {nearest}")
    measured = [pick.counts for pick in picks.values() if pick]
    if len(measured) == len(picks) > 1:
        log.info(f"  together: {_figures(total(measured))}")


def _figures(counts: Counts) -> str:
    objects = plural(counts.objects, "object")
    return f"precision {counts.precision:.3f}, recall {counts.recall:.3f} of {objects}"
