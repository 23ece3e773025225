"""The model that a run starts from: new, fine-tuned, pruned or resumed."""

import msgspec
import torch

from detcli.config import Config
from detcli.console import log
from detcli.data.augment import resolve_augmentations
from detcli.data.prepare import TrainingData
from detcli.engine.batches import Batches
from detcli.engine.checkpoint import blank_detector, carry_over, load_detector
from detcli.engine.device import automatic_batch, place
from detcli.engine.group import Group
from detcli.engine.run_folder import RunFolder, State
from detcli.engine.schedule import automatic_epochs
from detcli.engine.stored import open_stored
from detcli.errors import UserError
from detcli.inference.card import Card
from detcli.inference.preprocess import Preprocessing
from detcli.models.build import build_detector, fit_model, resolve_model
from detcli.models.dense import DenseDetector
from detcli.models.detector import Detector
from detcli.models.widths import fit_widths
from detcli.parallel import threads

# Core seconds of a run per validation image. With fewer, the steps that the mirror's validation
# would cost are worth more than the mirror.
MIRROR_SECONDS = 3


def check_model(config: Config) -> None:
    """Refuse a wrong part, a mix that cannot work or absent weights before images are decoded.

    The recipes' `vote` and `mirror` are turned off where a changed part leaves them no use.
    """
    if (model := config.model).hub is not None:
        return
    detector = build_detector(model, 1, download=config.train.start_from is None)
    thinned = isinstance(detector, DenseDetector) and model.nms.type != "none"
    if (model.vote or model.mirror) and not thinned:
        log.info("model.vote and model.mirror need a dense head with NMS, so they are off.")
        model.vote = model.mirror = False
    flip = resolve_augmentations(config.data.augment).get("flip", {})
    if model.mirror and not flip.get("horizontal"):
        log.info("Training mirrors no image, so model.mirror is off.")
        model.mirror = False


def core_seconds(config: Config, group: Group) -> float:
    """The work that a timed run has, to which `accurate` fits itself. A model without a ViT is
    chosen for its speed, so it gets 0 and stays as it is."""
    if config.model.context.name is None or config.train.minutes is None:
        return 0
    return 60 * config.train.minutes * sum(group.gather(threads()))


def settle_config(
    config: Config, data: TrainingData, device: torch.device, work: float = 0
) -> None:
    """Replace each `auto` that decides the weights by its value, and spell out the parts.

    `work` is what `core_seconds` gave.
    """
    table, train = data.train.table, config.train
    config.data.size = data.train.size
    config.data.augment = resolve_augmentations(config.data.augment)
    if config.model.hub is None:
        config.model = resolve_model(config.model)
        fit_model(config.model, table, data.train.size)
    short = device.type == "cpu" and 0 < work < MIRROR_SECONDS * len(data.val.table)
    if config.model.mirror and short:
        log.info("To fit the time, model.mirror is off.")
        config.model.mirror = False
    config.model.nms.make_room(max(table.most_boxes, data.val.table.most_boxes))
    if train.batch == "auto":
        train.batch = automatic_batch(device, len(table))
    if train.epochs == "auto" and train.minutes is None:
        train.epochs = automatic_epochs(len(table), device.type == "cpu")


def start_model(config: Config, data: TrainingData) -> tuple[Detector, Card]:
    """A new run's detector: from a pretrained backbone, or from the model that it fine-tunes."""
    table, source = data.train.table, config.train.start_from or config.model.hub
    card = Card(
        config=config,
        classes=table.classes,
        category_ids=table.category_ids,
        preprocessing=Preprocessing(data.train.size, tile=config.data.tile),
        held_out=data.held_out,
    )
    torch.manual_seed(config.train.seed)
    if source is None:
        detector: Detector = build_detector(config.model, len(table.classes), download=True)
    else:
        old = open_stored(source)
        card.hub, card.pruned, parent = old.card.hub, old.card.pruned, old.detector()
        detector = blank_detector(card)
        if card.pruned:
            fit_widths(detector, parent.state_dict())
        carry_over(parent, old.card.classes, detector, table.classes)
    if config.train.prune is not None:
        _prune(detector, card, data)
    card.pretrained = detector.origin
    card.preprocessing = msgspec.structs.replace(
        card.preprocessing, multiple=detector.multiple, square="padded" if detector.square else None
    )
    return detector, card


def _prune(detector: Detector, card: Card, data: TrainingData) -> None:
    from detcli.engine.pruning import prune

    config = card.config
    if config.train.start_from is None or config.train.prune is None:
        raise UserError("train.prune needs a trained model to start from. Use `detcli prune`.")
    batches = Batches(data.train, config.data, card.preprocessing, 4, config.train.seed, Group())
    endless = batches.load(batches.orders(0, 0, lambda step: 1.0), workers=0, pin=False)
    prune(
        place(detector, torch.device("cpu"), "fp32"), config.train.prune, endless, data.train.size
    )
    card.pruned = True


def resume_model(
    config: Config, stored: Card, data: TrainingData, folder: RunFolder, state: State, group: Group
) -> tuple[Detector, Card]:
    """A resumed run's detector. If the run's length has changed, `state` is fitted to it."""
    way_out = f"For a new run from these weights, use --from {folder.path}."
    if data.digest() != state.data:
        raise UserError(f"--resume: {config.data.path} is not the data that the run had. {way_out}")
    if group.size != state.processes:
        raise UserError(f"--resume: the run had --devices {state.processes}. {way_out}")
    new, old = config.train, stored.config.train
    if (new.epochs, new.minutes) != (old.epochs, old.minutes):
        steps = -(-len(data.train.table) // (int(new.batch) * group.size))
        if new.minutes is None:
            state.progress = state.step / (int(new.epochs) * steps)
        else:
            state.progress = state.seconds / (60 * new.minutes)
        if state.progress >= 1:
            raise UserError(
                f"--resume: --epochs and --minutes give the whole run's length, and it has already "
                f"done {state.step / steps:.1f} epochs in {state.seconds / 60:.1f} minutes."
            )
        state.stale = 0
    return load_detector(folder.last, stored), msgspec.structs.replace(stored, config=config)
