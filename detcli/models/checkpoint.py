"""Checkpoints: safetensors with a card. `last` also holds, under `train.`, what resuming needs."""

from collections import Counter
from pathlib import Path

import msgspec
import safetensors.torch
from safetensors import safe_open
from torch import Tensor

from detcli.console import log
from detcli.data.classes import match_classes
from detcli.errors import UserError
from detcli.files import write_file
from detcli.inference.card import Card
from detcli.models.build import build_detector
from detcli.models.detector import Detector
from detcli.models.widths import fit_widths

WEIGHTS, TRAINING = "model.", "train."


def save_checkpoint(
    path: Path,
    card: Card,
    weights: dict[str, Tensor],
    training: dict[str, Tensor] | None = None,
    state: msgspec.Struct | None = None,
) -> None:
    """Write a checkpoint atomically."""
    tensors = {WEIGHTS + name: value for name, value in weights.items()}
    tensors |= {TRAINING + name: value for name, value in (training or {}).items()}
    metadata = {"card": msgspec.json.encode(card).decode()}
    if state is not None:
        metadata["state"] = msgspec.json.encode(state).decode()
    plain = {name: value.detach().cpu().contiguous() for name, value in tensors.items()}
    write_file(path, safetensors.torch.save(plain, metadata), own=True)


def read_tensors(path: Path, prefix: str = WEIGHTS) -> dict[str, Tensor]:
    """The tensors under a prefix, named without it."""
    with safe_open(path, "pt") as file:
        stored = list(file.keys())
        return {
            name.removeprefix(prefix): file.get_tensor(old)
            for name, old in zip(_migrated(stored), stored)
            if name.startswith(prefix)
        }


def _migrated(names: list[str]) -> list[str]:
    """The names of formats 1 to 3 as format 4 has them."""
    renames = {
        ".sole_head.": ".one_to_one_head.",
        ".hint_labels.": ".denoising_labels.",
        ".pyramid.levels.": ".pyramid.",
    }
    if any(".backbone.context." in name for name in names):
        renames |= {".backbone.": ".backbone.cnn.", ".cnn.context.": ".vit."}
    for old, new in renames.items():
        names = [name.replace(old, new) for name in names]
    return names


def blank_detector(card: Card) -> Detector:
    """The model that a card describes, without weights."""
    if card.hub is None:
        return build_detector(card.config.model, len(card.classes))

    from detcli.models.hub.closed import ClosedDetector  # transformers is slow to import

    return ClosedDetector.blank(card.hub, card.config.model, len(card.classes))


def load_detector(path: Path, card: Card) -> Detector:
    """The checkpoint's model, on the CPU and ready to detect. Nothing is downloaded."""
    detector, weights = blank_detector(card), read_tensors(path)
    try:
        if card.pruned:
            fit_widths(detector, weights)
        detector.load_state_dict(weights)
    except RuntimeError as error:
        cause = str(error).split("\n")[1].strip()[:200]
        raise UserError(f"{path}: the weights do not fit its own config: {cause}") from None
    detector.origin = card.pretrained
    return detector.eval()


def carry_over(source: Detector, old: list[str], target: Detector, new: list[str]) -> None:
    """Copy every weight that fits into `target`. Rows that score a class go by its name."""
    places = match_classes(new, old)
    given, weights, fresh = source.state_dict(), target.state_dict(), 0
    old_rows, new_rows = _class_rows(source), _class_rows(target)
    for name, value in weights.items():
        layer, found = name.rpartition(".")[0], given.get(name)
        if found is not None and layer in new_rows and found.shape[1:] == value.shape[1:]:
            for (label, repeat), row in new_rows[layer].items():
                key = (label if label < 0 else places[label], repeat)
                if (label < 0 or key[0] >= 0) and key in old_rows[layer]:
                    value[row] = found[old_rows[layer][key]]
        elif found is not None and found.shape == value.shape:
            value.copy_(found)
        else:
            fresh += 1
    target.origin = source.origin
    added = [name for name, place in zip(new, places) if place < 0]
    log.info(
        f"{len(new) - len(added)} classes keep their weights; new: {', '.join(added) or 'none'}."
        + (f" {fresh} of {len(weights)} tensors do not fit, and start afresh." if fresh else "")
    )


def _class_rows(detector: Detector) -> dict[str, dict[tuple[int, int], int]]:
    """Per layer that scores classes: the row of each class's first, second... appearance."""
    layers = {}
    for name, module in detector.named_modules():
        seen, rows = Counter[int](), {}
        for row, label in enumerate(getattr(module, "row_classes", ())):
            rows[label, seen[label]] = row
            seen[label] += 1
        if rows:
            layers[name] = rows
    return layers
