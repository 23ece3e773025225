"""What a refiner learns from: jittered copies of the objects, and the dense head's own boxes."""

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from detcli.models.batch import Batch, Objects
from detcli.models.devices import to_device
from detcli.models.heads.base import DenseOutput
from detcli.models.losses.dense import outside_regions
from detcli.models.overlap import iou
from detcli.models.refiner import Refiner

SAMPLES, PIXELS = (8, 32), 1500  # one per so many pixels of an image, within this range
PROPOSED = 3 / 8  # of the samples; the others are copies
NOISE = (0.04, 0.18)  # the range of a copy's error, in box sizes; later passes start close
MATCH = 0.35  # the IoU from which a proposal learns an object's sides
QUALITY = (0.45, 0.95)  # the IoUs of quality 0 and 1: those between which AP rises
WEIGHT = 4.0


def refinement_losses(
    refiner: Refiner, maps: list[Tensor], batch: Batch, output: DenseOutput, scores: Tensor
) -> dict[str, Tensor]:
    """The error of the refined sides in box sizes, and that of the predicted quality.

    `output` is the dense head's, and `scores` (B, P, C) are its scores.
    """
    count = min(max(batch.images[0, ..., 0].numel() // PIXELS, SAMPLES[0]), SAMPLES[1])
    proposed = _proposals(output, scores, round(PROPOSED * count))
    copies = _copies(batch.objects, count - proposed.shape[1])
    parts = zip(copies, _matched(proposed, batch.objects))
    rough, truth, positive = (torch.cat(part, 1) for part in parts)
    boxes, quality = refiner(refiner.read(maps), rough)
    errors = ((boxes - truth).abs() / _sizes(truth)).sum(2)
    losses = {"refine": WEIGHT * (errors * positive).sum() / positive.sum().clamp(min=1)}
    if quality is None:
        return losses
    low, high = QUALITY
    wanted = ((iou(boxes.detach(), truth) * positive - low) / (high - low)).clamp(0, 1)
    known = torch.ones_like(wanted)
    if len(batch.ignored.boxes):  # quality knows no classes, so a region of any class counts
        regions = batch.ignored._replace(labels=torch.full_like(batch.ignored.labels, -1))
        centres, shape = (rough[..., :2] + rough[..., 2:]) / 2, torch.Size((*known.shape, 1))
        known = torch.where(positive, 1.0, outside_regions(centres, shape, regions)[..., 0])
    return losses | {"quality": F.binary_cross_entropy_with_logits(quality, wanted, known)}


@torch.no_grad()
def _proposals(output: DenseOutput, scores: Tensor, count: int) -> Tensor:
    """`xyxy` boxes (B, K, 4), drawn from a head's priors by their scores."""
    chances = scores.amax(2).clamp(min=1e-6) ** 1.5
    # The largest of these are a weighted draw without replacement.
    keys = chances / torch.empty_like(chances).exponential_()
    prior = keys.topk(min(count, keys.shape[1])).indices
    return output.boxes_at(torch.arange(len(prior), device=prior.device)[:, None], prior)


def _copies(objects: Objects, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Rough boxes (B, K, 4), the objects (B, K, 4) that they stand for, and which do (B, K)."""
    counts, device = torch.tensor(objects.counts)[:, None], objects.boxes.device
    rows = (counts.cumsum(0) - counts + torch.rand(len(counts), count) * counts).long()
    rows, present = (to_device(values, device) for values in (rows, counts > 0))
    truth = F.pad(objects.boxes, (0, 0, 0, 1))[rows]  # an image may have no objects
    noise = torch.empty_like(truth[..., :1]).uniform_(*NOISE)
    rough = truth + _sizes(truth) * noise * torch.randn_like(truth).clamp(-2, 2)
    return rough, truth, present.expand(-1, count)


def _matched(boxes: Tensor, objects: Objects) -> tuple[Tensor, Tensor, Tensor]:
    """The same three for proposed boxes (B, K, 4)."""
    own = [F.pad(part, (0, 0, 0, 1)) for part in objects.boxes.split(objects.counts)]
    truth = pad_sequence(own, batch_first=True)
    overlap, nearest = iou(boxes[:, :, None], truth[:, None]).max(2)
    return boxes, truth.gather(1, nearest[..., None].expand(-1, -1, 4)), overlap > MATCH


def _sizes(boxes: Tensor) -> Tensor:
    """(B, K, 4) width, height, width, height."""
    return (boxes[..., 2:] - boxes[..., :2]).repeat(1, 1, 2).clamp(min=4)
