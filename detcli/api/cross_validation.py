"""Cross-validation: a score on every image, each by a model that has not seen it."""

import importlib
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from detcli.api.options import as_overrides
from detcli.api.runs import CROSS_VALIDATION
from detcli.api.scoring import Scored, from_model
from detcli.api.training import train
from detcli.config import Config, DataConfig, Overrides, load_config
from detcli.console import log
from detcli.data.checks import announce, readable_images
from detcli.data.classes import check_renames
from detcli.data.folds import deal_folds
from detcli.data.formats import coco
from detcli.data.prepare import run_pool
from detcli.data.read import Paths, read_dataset
from detcli.data.table import Table, join_tables
from detcli.engine.run_folder import RunFolder, new_folder
from detcli.errors import RunError, UserError
from detcli.files import PathLike, locked_output, write_json
from detcli.metrics.bootstrap import Interval, score_intervals
from detcli.metrics.results import Results
from detcli.metrics.scores import Metric
from detcli.report.page import write_report
from detcli.sources import is_hub_model

SCORING_SECONDS, SCORING_PER_IMAGE = 1.0, 0.05  # of the first fold; the others are timed by it
FINISH_SECONDS, FINISH_PER_IMAGE = 5.0, 0.01  # the pooled score, the report and leaving Python


@dataclass(frozen=True)
class CrossValidation:
    """The score of all folds' detections together, with its 95% range, and each fold's own AP."""

    folder: str
    data: list[str]
    images: int
    ap: float | None
    ap50: float | None
    ap_interval: Interval | None
    ap50_interval: Interval | None
    per_class: dict[str, float | None]
    folds: list[float | None]
    seconds: float


def cross_validate(
    config: PathLike | None = None,
    *,
    data: Paths | None = None,
    images: PathLike | None = None,
    folds: int = 5,
    out: PathLike | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    size: int | None = None,
    tile: int | None = None,
    seed: int | None = None,
    device: str | None = None,
    overrides: Overrides = (),
    started: float | None = None,
) -> CrossValidation:
    """Train once for each of the `folds` of the train and val images, and pool the scores.

    The options are those of `train`. `epochs` is each fold's length, and `minutes` bounds the
    whole, from `started`, a `time.monotonic()` value; by default, from this call.
    """
    started = time.monotonic() if started is None else started
    options = as_overrides(overrides, data=data, images=images, size=size, tile=tile, seed=seed)
    options = as_overrides(options, epochs=epochs, minutes=minutes, device=device)
    asked = load_config(None if config is None or is_hub_model(config) else config, options)
    _check(asked, folds, out)
    table = _images_to_deal(asked.data)
    fold_of = deal_folds(table, folds)
    folder = Path(out).expanduser() if out else new_folder("cross-validation", asked.data.name)
    importlib.import_module("detcli.engine.job")  # torch's import is no part of the first fold
    scoring = SCORING_SECONDS + SCORING_PER_IMAGE * len(table) / folds
    parts: list[Scored] = []
    with locked_output(folder):
        for fold in range(folds):
            log.info(f"Fold {fold + 1} of {folds}")
            run = RunFolder(folder / f"fold-{fold + 1}")
            labels = _write_fold(table, fold_of == fold, folder / "splits" / run.path.name)
            own = options | {"data.path": str(labels), "data.images": None}
            if asked.train.minutes is not None:
                left = started + 60 * asked.train.minutes - time.monotonic()
                # On a slow or busy machine the end takes longer, and so did the scoring.
                left -= FINISH_SECONDS + FINISH_PER_IMAGE * len(table) + 2 * scoring
                own["train.minutes"] = max(left / (folds - fold) - scoring, 1) / 60
            try:
                train(config, out=run.path, overrides=own)
            except RunError as error:
                raise RunError(f"Cross-validation ended in fold {fold + 1}. {error}") from None
            trained = time.monotonic()
            # The last weights: `best` was chosen on these very images, and would read too high.
            where = {"data.path": str(labels), "train.device": asked.train.device}
            parts.append(from_model(run.last, None, None, where))
            scoring = time.monotonic() - trained
        return _pooled(parts, folder, asked.data, started)


def _check(asked: Config, folds: int, out: PathLike | None) -> None:
    if folds < 2:
        raise UserError(f"--folds must be 2 or more, not {folds}.")
    for key in ("start_from", "teacher"):
        if getattr(asked.train, key) is not None:
            raise UserError(
                f"The model in train.{key} may have seen the images that each fold is scored on. "
                f"Leave it out with --set train.{key}=null."
            )
    if out and ((folder := Path(out).expanduser()).is_file() or any(folder.glob("[!.]*"))):
        raise UserError(f"{out} is in use. Choose a new folder for --out.")


def _images_to_deal(config: DataConfig) -> Table:
    """Train and val as one table. Its classes are as labelled: each fold's run renames them."""
    dataset = read_dataset(config.path, config.images, ("train", "val"), config.missing_labels)
    check_renames(dataset.classes, config.rename)
    table = join_tables(run_pool(dataset))
    table = readable_images(table, dataset.problems, config.skip_bad_images)
    announce(dataset.problems)
    return table.select_images(np.isin(range(len(table)), np.unique(table.files, True)[1]))


def _write_fold(table: Table, val: np.ndarray, folder: Path) -> Path:
    """A COCO dataset that names the images where they lie. `val` is a mask (N,)."""
    table = replace(table, names=table.files).regions_as_crowds()
    for split, mask in (("train", ~val), ("val", val)):
        write_json(folder / f"{split}.json", coco.document(table.select_images(mask)), own=True)
    return folder


def _pooled(parts: list[Scored], folder: Path, data: DataConfig, started: float) -> CrossValidation:
    """Score the folds' detections as one set, and write the summary and the report."""
    table = join_tables([part.table for part in parts])
    offsets = np.cumsum([0, *(len(part.table) for part in parts)])
    results = Results.join(
        [replace(p.results, image=p.results.image + first) for p, first in zip(parts, offsets)]
    )
    score = Metric().score(table, results)
    write_report(folder / "report.html", table, results, str(folder))
    found = CrossValidation(
        *(str(folder), data.paths, len(table), score.ap, score.ap50),
        *score_intervals(table, results),
        per_class=score.per_class,
        folds=[Metric().score(part.table, part.results).ap for part in parts],
        seconds=round(time.monotonic() - started, 2),
    )
    write_json(folder / CROSS_VALIDATION, found, indent=2, own=True)
    return found
