"""DETR, RT-DETR, D-FINE and RF-DETR: fixed classes, and fine-tuning with their own losses."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torchvision.ops import box_convert

from detcli.config import ModelConfig
from detcli.data.augment import PAD
from detcli.errors import UserError
from detcli.inference.card import HubNetwork
from detcli.models.batch import Batch
from detcli.models.folding import fold_all
from detcli.models.hub.base import HubDetector, best_class_only, input_sides
from detcli.models.hub.families import network_class, side_multiple

CLASS_LAYERS = re.compile(r"(class_embed|class_labels_classifier|enc_score_head)(\.\d+)?$")
NO_OBJECT, NO_CLASS = -1, -2  # rows of a class layer that stand for no class of ours
# These make the default rates about 1e-4 and 1e-5, with which all four families were trained.
TRANSFORMER_SHARE, BACKBONE_SHARE = 0.035, 0.06


class ClosedDetector(HubDetector):
    """`columns` are those of the network's outputs that stand for a class."""

    spare_parameters = True

    def __init__(
        self, network: Any, description: HubNetwork, config: ModelConfig, columns: Sequence[int]
    ) -> None:
        super().__init__(network, description, config.nms)
        self.columns, own = list(columns), network.config
        self.softmax = own.model_type == "detr" or not getattr(own, "use_focal_loss", True)
        self.least_side = 0
        if own.model_type != "detr":  # the others know squares only, and pick a cell per query
            self.square, self.multiple = True, side_multiple(own)
            strides = getattr(own, "feat_strides", None) or [own.backbone_config.patch_size]
            while sum((self.least_side // stride) ** 2 for stride in strides) < own.num_queries:
                self.least_side += self.multiple
        places = {column: place for place, column in enumerate(columns)}
        rows = [places.get(column, NO_CLASS) for column in range(own.num_labels)] + [NO_OBJECT]
        for name, layer in network.named_modules():
            if CLASS_LAYERS.search(name) and isinstance(layer, nn.Linear | nn.Embedding):
                layer.row_classes = rows[: len(layer.weight)]  # type: ignore[assignment]
        network.loss_function = partial(_nan_safe_loss, network.loss_function)
        self._fold_norms()

    @classmethod
    def blank(cls, description: HubNetwork, config: ModelConfig, classes: int) -> Self:
        """The network for so many classes, without its weights."""
        names = {"id2label": {index: str(index) for index in range(classes)}, "label2id": None}
        # Untied, each tensor opens as it was saved; without fixed sizes, any input size will do.
        free = {"tie_word_embeddings": False, "anchor_image_size": None, "eval_size": None}
        kind, own = network_class(description.config | names | free, config.hub)
        return cls(kind(own).float(), description, config, range(classes))

    def inputs(self, images: Tensor) -> Tensor:
        if images.shape[1] < self.least_side:
            raise UserError(
                f"This model needs images of {self.least_side} px or more, and got "
                f"{images.shape[1]}. Raise --size, and in training data.start_size."
            )
        return super().inputs(images)

    def outputs(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        output = self.network(pixel_values=inputs)
        logits = output.logits
        scores = best_class_only(logits.softmax(-1)[..., :-1]) if self.softmax else logits.sigmoid()
        return output.pred_boxes, scores[..., self.columns]

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        objects = batch.objects
        boxes = box_convert(objects.boxes, "xyxy", "cxcywh") / input_sides(batch.images)
        targets = [
            {"class_labels": labels, "boxes": own}
            for labels, own in zip(
                objects.labels.split(objects.counts), boxes.split(objects.counts)
            )
        ]
        output = self.network(pixel_values=self.inputs(_hidden(batch)), labels=targets)
        return {"total": output.loss}

    def pretrained_parameters(self) -> Iterator[nn.Parameter]:
        return (p for name, p in self.network.named_parameters() if ".backbone." in name)

    def rate_shares(self) -> dict[nn.Parameter, float]:
        """Only the class layers, which may be new, learn at the full rate."""
        return {
            parameter: BACKBONE_SHARE if ".backbone." in name else TRANSFORMER_SHARE
            for name, parameter in self.network.named_parameters()
            if not CLASS_LAYERS.search(name.rpartition(".")[0])
        }

    def train(self, mode: bool = True) -> Self:
        """Batch norms keep their statistics: a few images would give far worse ones."""
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self

    def _fold_norms(self) -> None:
        """Swap transformers' frozen batch norms for torch's own, which fold."""
        for name, frozen in list(self.network.named_modules()):
            if type(frozen).__name__.endswith("FrozenBatchNorm2d"):
                norm = nn.BatchNorm2d(len(frozen.weight)).requires_grad_(False)
                norm.load_state_dict(frozen.state_dict(), strict=False)
                self.network.set_submodule(name, norm)
        fixed = getattr(self.network.config, "anchor_image_size", None)
        side = max(fixed or [self.least_side, 2 * self.multiple])
        with torch.enable_grad():
            probe = torch.zeros(1, 3, side, side, requires_grad=True)
            fold_all(self.network.eval(), lambda: self.outputs(probe))


def _nan_safe_loss(
    loss_function: Callable[..., tuple[Any, ...]], *args: Any, **kwargs: Any
) -> tuple[Any, ...]:
    """transformers' loss, but NaN with NaN gradients if an output of the network is not finite.

    Its matcher would raise, and so gets zeros instead. The loss cannot just be left out: the other
    ranks wait for this one in the backward pass, and RF-DETR's within the loss itself.
    """
    finite = []

    def cleaned(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        finite.append(value.isfinite().all())
        return value.nan_to_num(0, 0, 0)

    kwargs = {name: cleaned(value) for name, value in kwargs.items()}
    loss, *details = loss_function(*map(cleaned, args), **kwargs)
    return loss * torch.where(torch.stack(finite).all(), 1, torch.nan), *details


def _hidden(batch: Batch) -> Tensor:
    """The images with their ignored regions greyed out: these losses cannot spare a region."""
    if not len(batch.ignored.boxes):
        return batch.images
    grey = torch.zeros_like(batch.images[..., :1], dtype=torch.bool)
    for regions, value in ((batch.ignored, True), (batch.objects, False)):
        for image, (x1, y1, x2, y2) in zip(regions.image.tolist(), regions.boxes.int().tolist()):
            grey[image, y1 : y2 + 1, x1 : x2 + 1] = value
    return batch.images.masked_fill(grey, PAD)
