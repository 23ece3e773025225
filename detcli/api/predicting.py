"""Predicting on files and videos, and saving what is found."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from detcli.api.loading import load
from detcli.console import log, progress
from detcli.errors import UserError
from detcli.files import RUNS, PathLike, numbered
from detcli.inference.detections import Prediction
from detcli.inference.inputs import Page, expand
from detcli.inference.video import Video
from detcli.interrupts import deferred_signals
from detcli.report.predictions import PredictionFolder


@dataclass
class Predicted:
    """What `predict` did. `stopped` says that a signal cut it short; what it saved is whole."""

    folder: Path
    predictions: list[Prediction] = field(default_factory=list)
    count: int = 0  # of images and frames
    unreadable: list[UserError] = field(default_factory=list)
    stopped: bool = False


def predict(
    sources: Any,
    model: PathLike | None = None,
    *,
    score: float | None = None,
    out: PathLike | None = None,
    draw: bool = True,
    callback: Callable[[Prediction], object] | None = None,
    **options: Any,
) -> Predicted:
    """Detect in files, folders, globs, videos and cameras, and save the results into `out`, or a
    new folder under `runs/`. The `options` are those of `load`.

    With a `callback`, each prediction goes to it and none is kept, so that memory stays flat.
    """
    inputs = expand(sources)
    videos = [source for source in inputs if isinstance(source, Video)]
    files = [source for source in inputs if isinstance(source, str | Page)]
    if len(files) + len(videos) < len(inputs):
        raise UserError("Only files are saved. For images in memory: detcli.load().predict(images)")
    predictor = load(model, **options)
    done = Predicted(Path(out).expanduser() if out else numbered(RUNS / "predict"))
    files, total = list(dict.fromkeys(files)), sum(video.length() for video in set(videos))
    folder = PredictionFolder(done.folder, predictor.card, files, draw)
    predictions = predictor.stream(list(dict.fromkeys(inputs)), score, done.unreadable.append)
    with deferred_signals() as interrupted, closing(folder):
        for prediction in progress(predictions, total=len(files) + total or None, unit=" images"):
            folder.add(prediction)
            done.count += 1
            if callback is None:
                done.predictions.append(prediction.without_pixels())
            else:
                callback(prediction)
            if interrupted.is_set():
                done.stopped = not any(video.live for video in videos)  # a camera has no other end
                break
    if done.count:
        drawn = ["drawn images"] if draw and files else []
        log.info(f"Saved in {folder.path}: {', '.join(drawn + folder.saved)}")
    return done
