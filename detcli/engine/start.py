"""The model that a run starts from: new, fine-tuned, or resumed."""

import torch
from msgspec import structs

from detcli.config import Config
from detcli.data.prepare import Splits, TrainingData
from detcli.engine.group import Group
from detcli.engine.request import Request
from detcli.engine.run_folder import State
from detcli.errors import UserError
from detcli.inference.card import Card
from detcli.inference.preprocess import Preprocessing
from detcli.models.build import build_detector
from detcli.models.checkpoint import blank_detector, carry_over, load_detector
from detcli.models.detector import Detector
from detcli.models.widths import fit_widths


def start_model(request: Request, config: Config, splits: Splits) -> tuple[Detector, Card]:
    """The detector of the planned `config`, on the CPU, and its card."""
    if request.resumed is not None and request.folder is not None:
        card = structs.replace(request.resumed, config=config)
        return load_detector(request.folder.last, card), card
    table, parent = splits.train, request.parent
    card = Card(
        config=config,
        classes=table.classes,
        category_ids=table.category_ids,
        preprocessing=Preprocessing(int(config.data.size), tile=config.data.tile),
        held_out=splits.held_out,
        hub=parent.card.hub if parent else None,
        pruned=config.train.prune is not None or bool(parent and parent.card.pruned),
    )
    torch.manual_seed(config.train.seed)
    if parent is None:
        detector: Detector = build_detector(config.model, len(table.classes), download=True)
    else:
        old, detector = parent.detector(), blank_detector(card)
        if parent.card.pruned:
            fit_widths(detector, old.state_dict())
        carry_over(old, parent.card.classes, detector, table.classes)
    shape = {"multiple": detector.multiple, "square": "padded" if detector.square else None}
    preprocessing = structs.replace(card.preprocessing, **shape)
    return detector, structs.replace(card, pretrained=detector.origin, preprocessing=preprocessing)


def start_state(request: Request, data: TrainingData, group: Group) -> State:
    """Where the run stands. A resumed one must have its data, and is fitted to a new length."""
    state, folder = request.state, request.folder
    if request.resumed is None or folder is None:
        return structs.replace(state, data=data.digest(), processes=group.size)
    if data.digest() != state.data:
        cause = f"{request.config.data.name} is not the data that the run had"
        raise UserError(f"--resume: {cause}. {folder.fine_tune_instead}")
    if group.size != state.processes:
        cause = f"the run had --devices {state.processes}"
        raise UserError(f"--resume: {cause}. {folder.fine_tune_instead}")
    state = structs.replace(state, best_ap=state.best_ap if folder.best.exists() else None)
    new, old = request.config.train, request.resumed.config.train
    if (new.epochs, new.minutes) == (old.epochs, old.minutes):
        return state
    steps = -(-len(data.train.table) // (int(new.batch) * group.size))
    if new.minutes is None:
        progress = state.step / (int(new.epochs) * steps)
    else:
        progress = state.seconds / (60 * new.minutes)
    if progress >= 1:
        raise UserError(
            "--resume: --epochs and --minutes give the whole run's length, and it has already "
            f"done {state.step / steps:.1f} epochs in {state.seconds / 60:.1f} minutes."
        )
    return structs.replace(state, progress=progress, stale=0)
