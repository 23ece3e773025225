"""Scoring a model or a results file."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from detcli import runtimes
from detcli.api.loading import named_model
from detcli.api.options import SCORING_KEYS, TRUTH_KEYS, as_overrides, refuse_options
from detcli.config import Overrides, load_config, refuse_unused
from detcli.console import log
from detcli.data.cache import ImageCache
from detcli.data.classes import model_to_table
from detcli.data.prepare import scoring_table
from detcli.data.read import Paths
from detcli.data.split import in_record
from detcli.data.table import SPLITS, Table
from detcli.errors import UserError
from detcli.files import RUNS, PathLike
from detcli.inference.card import Card, read_card
from detcli.inference.selection import check_score
from detcli.metrics.calibration import Calibration
from detcli.metrics.matching import STANDARD_CAP
from detcli.metrics.read import read_results
from detcli.metrics.results import Results, write_results
from detcli.metrics.scores import Metric, Score
from detcli.metrics.thresholds import class_curves
from detcli.overwriting import Output, check_output
from detcli.sources import Model


class Scored(NamedTuple):
    """Detections with their truth. `own_val` says that the model was calibrated on these images."""

    table: Table
    results: Results
    title: str
    card: Card | None = None
    own_val: bool = False
    leads: bool = True  # False on all processes but the first
    calibration: Calibration | None = None  # of the run that a results file is from

    def shown(self) -> Results:
        """The results with the scores that `predict` gives, where those are known."""
        calibration = self.card.calibration if self.card else self.calibration
        return calibration.applied(self.results) if calibration else self.results


def evaluate(
    model: PathLike | None = None,
    *,
    results: PathLike | None = None,
    data: Paths | None = None,
    images: PathLike | None = None,
    split: str | None = None,
    score: float | None = None,
    metric: str = "coco",
    iou: float | None = None,
    max_dets: int | None = None,
    inclusive: bool = False,
    image_ids: str | None = None,
    category_ids: str | None = None,
    out: PathLike | Literal[True] | None = None,
    report: PathLike | None = None,
    config: PathLike | None = None,
    size: int | None = None,
    tile: int | None = None,
    device: str | None = None,
    runtime: str | None = None,
    overrides: Overrides = (),
) -> Score:
    """Score a `model`, or any tool's COCO `results` file, on a split of `data` (`val` by default).

    Without `data`, a model is scored on the data it was trained on. `out` is a file for the
    model's COCO results (True: in the run's `eval` folder), and `report` one for the HTML report.
    With a `score` threshold, the result also has each class's `counts` at it.
    `max_dets` is by default a cap that the data fits under, and COCO's 100 for `results`.
    `image_ids` and `category_ids` say what the ids in `results` are, such as "stem" or "id+1".
    """
    measure = Metric(metric, iou, max_dets, inclusive)
    options = as_overrides(overrides, data=data, images=images, size=size, tile=tile, device=device)
    if model is not None and results is not None:
        raise UserError("Give --model or --results, not both.")
    check_score(score)
    for path, kind in ((out, Output.RESULTS), (report, Output.REPORT)):
        if path is not None and path is not True:
            check_output(path, kind, [results] if results else [])
    if results is not None:
        refuse_options("a results file", size=size, tile=tile, device=device, runtime=runtime)
        refuse_options("a results file", out=None if out is True else out)
        refuse_unused(options, TRUTH_KEYS)
        if measure.is_coco:
            measure = replace(measure, max_dets=max_dets or STANDARD_CAP)
        scored = from_file(results, split, config, options, image_ids, category_ids)
    else:
        refuse_options("a model", image_ids=image_ids, category_ids=category_ids)
        scored = from_model(model, split, config, options, max_dets, runtime or "auto")
    measure.explain(scored.table)
    if out is True:
        out = _results_file(scored, split)
    if out is not None and scored.leads:
        write_results(out, scored.results, scored.table)
        log.info(f"COCO results: {out}")
    if report is not None and scored.leads:
        from detcli.report.page import write_report

        table, _, title, card, own_val = scored[:5]
        found = scored.results if card else scored.shown()  # a card brings its own calibration
        write_report(
            report, table, found, title, card, fitted_here=own_val, max_dets=measure.max_dets
        )
        log.info(f"Report: {report}")
    figures = measure.score(scored.table, scored.results)
    if score is None:
        return figures
    curves = class_curves(scored.table, scored.shown(), max_dets)
    return replace(figures, counts={name: curve.at(score) for name, curve in curves.items()})


def from_file(
    path: PathLike,
    split: str | None,
    config: PathLike | None,
    options: Overrides,
    image_ids: str | None = None,
    category_ids: str | None = None,
) -> Scored:
    """A results file with its truth. No image is decoded, and torch is not imported."""
    if config is None and "data.path" not in options:
        raise UserError("A results file needs the truth to score against: add --data.")
    if not Path(path).is_file():
        raise UserError(f"{path}: no such results file.")
    # A run's own results cover only the images that it held out.
    runs = [folder / "best.safetensors" for folder in Path(path).resolve().parents[:2]]
    card = next((read_card(file) for file in runs if file.is_file()), None)
    held_out = card.held_out if card else None
    table = scoring_table(load_config(config, options).data, split, held_out, with_images=False)
    results = read_results(path, table, image_ids, category_ids)
    calibration = card.calibration if card and _is_of_best(Path(path).resolve()) else None
    return Scored(table, results, str(path), calibration=calibration)


def _is_of_best(file: Path) -> bool:
    """Whether a run's file has a name that training or `eval` gives to the results of `best`."""
    if file.parent.name == "eval":
        return file.stem.endswith(tuple(f"-{split}" for split in SPLITS))
    return file.name == "results.json" and file.with_name("best.safetensors").is_file()


def from_model(
    model: PathLike | None,
    split: str | None,
    config: PathLike | None,
    options: dict[str, Any],
    max_dets: int | None = None,
    runtime: str = "auto",
) -> Scored:
    """Run a model over a split."""
    opened, table, own_val = model_and_table(model, split, config, options, max_dets or 0)
    if runtime == "auto" and opened.session is None:
        runtime = "torch"  # as in training, so that it repeats a run's own score
    predictor, card = runtimes.start(opened, runtime), opened.card
    images = ImageCache(table, card.preprocessing.size)
    if runtime != "torch":
        refuse_options("onnxruntime", devices=os.getenv("LOCAL_RANK"))
        return Scored(table, predictor.results(images), opened.name, card, own_val)

    from detcli.engine.group import joined
    from detcli.engine.validation import detect_all
    from detcli.runtimes.device import pick_device

    with joined(pick_device(card.config.train.device)) as group:
        results = detect_all(predictor, images, group)
    return Scored(table, results, opened.name, card, own_val, group.leads)


def model_and_table(
    name: PathLike | None,
    split: str | None,
    config: PathLike | None,
    options: dict[str, Any],
    max_dets: int = 0,
) -> tuple[Model, Table, bool]:
    """A model that is set up for a table, that table, and whether it is the model's own `val`.

    An open-vocabulary model gets the table's class names as its phrases.
    """
    refuse_unused(options, SCORING_KEYS)
    model = named_model(name)
    trained, model = model.card.config.data, model.configured(options, config)
    data = model.card.config.data
    if not model.knows_data and "data.path" not in options and data.path == "demo":
        raise UserError(f"{model.name} names no data to score it on: add --data.")
    table = scoring_table(data, split, model.card.held_out, True, inherited=trained.rename)
    record = model.card.trained_on
    if record and split != "train" and (seen := in_record(table, record).sum()):
        log.warning(f"note: {model.name} was trained on {seen:,} of these images.")
    if model.takes_text:
        model = model.finding(table.classes)
    model_to_table(model.card.classes, table)
    room = max(model.card.config.model.nms.room_for(table.most_boxes), max_dets)
    own_val = model.knows_data and data.path == trained.path and split in (None, "val")
    return model.with_nms(max_detections=room), table, own_val


def _results_file(scored: Scored, split: str | None) -> Path | None:
    """Beside the model if that is a run's, named after the data and the split."""
    if scored.card is None:
        return None
    run, suffix = Path(scored.title).parent, ""
    folder = run if (run / "config.yaml").exists() and os.access(run, os.W_OK) else RUNS
    if Path(scored.title).name != "best.safetensors":  # so that two models' results stay apart
        suffix = f"-{Path(scored.title).stem}"
    name = f"{scored.card.config.data.name}-{split or 'val'}{suffix}.json"
    return folder / "eval" / name
