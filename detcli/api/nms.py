"""Timing NMS, and tuning it."""

from detcli import runtimes
from detcli.api.options import as_overrides
from detcli.api.scoring import model_and_table
from detcli.bench.figures import save_plot, sweep_figure, timing_figure
from detcli.bench.sweep import Trial, sweep
from detcli.bench.timing import Case, time_cases
from detcli.config import Overrides, load_config, refuse_unused
from detcli.console import progress
from detcli.data.cache import ImageCache
from detcli.data.read import Paths
from detcli.errors import UserError
from detcli.files import PathLike
from detcli.overwriting import Output, check_output


def bench_nms(
    config: PathLike | None = None,
    *,
    most: int = 100_000,
    overrides: Overrides = (),
    plot: PathLike | None = None,
) -> list[Case]:
    """Time the config's kind of NMS beside its peers, on up to `most` generated boxes."""
    refuse_unused(overrides, ("model.nms",))
    settings = load_config(config, overrides).model.nms
    if settings.type == "none":
        raise UserError("This config has no NMS to time: model.nms.type is none.")
    if plot is not None:
        check_output(plot, Output.PICTURE)
    cases = list(progress(time_cases(settings, most), desc="Timing", unit=" cases"))
    save_plot(timing_figure(cases), plot, "nms-bench.png")
    return cases


def sweep_nms(
    model: PathLike,
    *,
    data: Paths | None = None,
    split: str | None = None,
    config: PathLike | None = None,
    overrides: Overrides = (),
    plot: PathLike | None = None,
) -> list[Trial]:
    """Run a model once, and score each NMS method and threshold on its candidates."""
    opened, table, _ = model_and_table(model, split, config, as_overrides(overrides, data=data))
    if plot is not None:
        check_output(plot, Output.PICTURE, table.files)
    settings, size = opened.card.config.model.nms, opened.card.preprocessing.size
    unsuppressed = opened.with_nms(type="none", max_detections=settings.candidates)
    predictor = runtimes.start(unsuppressed, "auto" if opened.session else "torch")
    trials = sweep(table, predictor.results(ImageCache(table, size)), settings)
    save_plot(sweep_figure(trials), plot, "nms-sweep.png")
    return trials
