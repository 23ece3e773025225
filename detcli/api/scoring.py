"""Scoring a model or a results file, and comparing two."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from detcli.api.loading import adjusted, open_card, start
from detcli.api.options import as_overrides, data_name
from detcli.config import Overrides, load_config
from detcli.console import log
from detcli.data.cache import ImageCache
from detcli.data.classes import model_to_table
from detcli.data.prepare import scoring_table
from detcli.data.table import Table
from detcli.errors import UserError
from detcli.files import PathLike
from detcli.inference.card import RUNS, Card, read_card
from detcli.metrics.results import Results, read_results, write_results
from detcli.metrics.scores import Metric, Score

if TYPE_CHECKING:
    from detcli.metrics.compare import Comparison


class Scored(NamedTuple):
    """Detections with their truth. `own_val` says that the model was calibrated on these images."""

    table: Table
    results: Results
    title: str
    card: Card | None = None
    own_val: bool = False
    leads: bool = True  # False on all processes but the first


def evaluate(
    model: PathLike | None = None,
    *,
    results: PathLike | None = None,
    data: PathLike | None = None,
    images: PathLike | None = None,
    split: str | None = None,
    metric: str = "coco",
    iou: float = 0.5,
    max_dets: int | None = None,
    inclusive: bool = False,
    out: PathLike | Literal[True] | None = None,
    report: PathLike | None = None,
    config: PathLike | None = None,
    size: int | None = None,
    device: str | None = None,
    overrides: Overrides = (),
) -> Score:
    """Score a `model`, or any tool's COCO `results` file, on a split of `data` (`val` by default).

    Without `data`, a model is scored on the data it was trained on. `out` is a file for the
    model's COCO results (True: in the run's `eval` folder), and `report` one for the HTML report.
    """
    measure = Metric(metric, iou, max_dets, inclusive)
    options = as_overrides(overrides, data=data, images=images, size=size, device=device)
    if model is not None and results is not None:
        raise UserError("Give --model or --results, not both.")
    if results is not None:
        scored = from_file(results, split, config, options)
    else:
        scored = from_model(model, split, config, options, max_dets)
    measure.explain(scored.table)
    if out is True:
        out = _results_file(scored, split)
    inputs = {*scored.table.sources, *([results] if results else [])} if out or report else set()
    for target in filter(None, (out, report)):
        if os.path.exists(target) and any(
            os.path.samefile(target, f) for f in inputs if os.path.exists(f)
        ):
            raise UserError(f"{target} is an input. Choose another file to write to.")
    if out is not None and scored.leads:
        write_results(out, scored.results, scored.table)
        log.info(f"COCO results: {out}")
    if report is not None and scored.leads:
        from detcli.report.page import write_report

        table, found, title, card, own_val, _ = scored
        write_report(
            report, table, found, title, card, fitted_here=own_val, max_dets=max_dets or 100
        )
        log.info(f"Report: {report}")
    return measure.score(scored.table, scored.results)


def compare(
    a: PathLike,
    b: PathLike,
    *,
    data: PathLike | None = None,
    images: PathLike | None = None,
    split: str | None = None,
    overrides: Overrides = (),
) -> "Comparison":
    """Whether B's COCO AP really differs from A's. Each is a run, checkpoint or results file."""
    from detcli.metrics.compare import compare_results

    options = as_overrides(overrides, data=data, images=images)
    first, second = (
        (from_file if Path(side).suffix.lower() == ".json" else from_model)(
            side, split, None, options
        )
        for side in (a, b)
    )
    truths = [
        (t.classes, t.names.tolist(), t.label.tobytes(), t.xywh.tobytes())
        for t in (first.table, second.table)
    ]
    if truths[0] != truths[1]:
        raise UserError(
            f"{a} and {b} validate on different images or labels. Name common ones with --data."
        )
    if first.table.ignored.all():
        raise UserError("The split has no objects to compare on.")
    return compare_results(first.table, first.results, second.results)


def from_file(
    path: PathLike, split: str | None, config: PathLike | None, options: Overrides
) -> Scored:
    """A results file with its truth. No image is decoded, and torch is not imported."""
    if config is None and "data.path" not in options:
        raise UserError("A results file needs the truth to score against: add --data.")
    if not Path(path).is_file():
        raise UserError(f"{path}: no such results file.")
    # A run's own results cover only the images that it held out.
    runs = [folder / "best.safetensors" for folder in Path(path).resolve().parents[:2]]
    held_out = next((read_card(file).held_out for file in runs if file.is_file()), None)
    table = scoring_table(load_config(config, options).data, split, held_out, with_images=False)
    return Scored(table, read_results(path, table), str(path))


def from_model(
    model: PathLike | None,
    split: str | None,
    config: PathLike | None,
    options: Overrides,
    max_dets: int | None = None,
) -> Scored:
    """Run a model over a split."""
    path, card, table, own_val = model_and_table(model, split, config, options)
    nms = card.config.model.nms
    nms.make_room(table.most_boxes)
    nms.max_detections = max(nms.max_detections, max_dets or 0)
    predictor = start(path, card)

    from detcli.engine.device import pick_device
    from detcli.engine.group import joined, launched
    from detcli.engine.validation import detect_all

    with joined(pick_device(card.config.train.device, launched().local_rank)) as group:
        results = detect_all(predictor, ImageCache(table, card.preprocessing.size), group)
    return Scored(table, results, str(path), card, own_val, group.leads)


def model_and_table(
    model: PathLike | None, split: str | None, config: PathLike | None, options: Overrides
) -> tuple[Path, Card, Table, bool]:
    """A checkpoint, its card, the table to score it on, and whether that is its own `val`."""
    path, stored = open_card(model)
    card = adjusted(stored, config, options)
    data, trained = card.config.data, stored.config.data
    if config is not None and "data.path" not in options and data.path == "demo":
        data.path = trained.path  # a bundled config's data is only a placeholder
    if data.path != trained.path:
        data.images = (
            data.images if data.images != trained.images or "data.images" in options else None
        )
    table = scoring_table(data, split, stored.held_out, with_images=True, inherited=trained.rename)
    model_to_table(card.classes, table)
    return path, card, table, data.path == trained.path and split in (None, "val")


def _results_file(scored: Scored, split: str | None) -> Path | None:
    """Beside the model if that is a run's, named after the data and the split."""
    if scored.card is None:
        return None
    run = Path(scored.title).parent
    folder = run if (run / "config.yaml").exists() and os.access(run, os.W_OK) else RUNS
    return folder / "eval" / f"{data_name(scored.card.config.data.path)}-{split or 'val'}.json"
