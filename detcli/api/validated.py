"""What a model's validation says of its thresholds, for `--recall` and `--precision`."""

from collections.abc import Mapping
from pathlib import Path

from detcli.console import log
from detcli.errors import UserError
from detcli.inference.card import Card
from detcli.inference.selection import stored_fronts
from detcli.metrics.thresholds import Front, class_curves
from detcli.sources import Model


def validated_fronts(model: Model, running: Card) -> Mapping[str, Front]:
    """From the model's card, or else from its run's results. `running` has the user's settings."""
    card, path = model.card, Path(model.name)
    results = path.with_name("results.json")
    if not card.calibration.fronts and path.name == "best.safetensors" and results.is_file():
        fronts: Mapping[str, Front] = _from_results(card, results)
    else:
        fronts = stored_fronts(card)
    if (running.preprocessing, running.config.model) != (card.preprocessing, card.config.model):
        log.warning(
            "note: the thresholds were measured at the run's own size, tiles and NMS. "
            "`detcli eval --score T` with your options tells what one gives now."
        )
    return fronts


def _from_results(card: Card, file: Path) -> dict[str, Front]:
    from detcli.data.prepare import scoring_table  # the label readers are slow to import
    from detcli.metrics.read import read_results

    try:
        table = scoring_table(card.config.data, None, card.held_out, with_images=False)
        results = card.calibration.applied(read_results(file, table))
    except UserError as error:
        raise UserError(
            "This run is from an earlier detcli, so --recall and --precision need its labels to "
            f"score {file}. Restore them, or use --score. {error}"
        ) from None
    return {name: curve.front() for name, curve in class_curves(table, results).items()}
