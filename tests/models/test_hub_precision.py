"""Hub models in 16 bits, on another device than the CPU, and after an overflow."""

import copy
import math

import pytest
import torch
from torch.nn.parallel import DistributedDataParallel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torchvision.ops import box_convert
from transformers.loss.loss_utils import LOSS_MAPPING

from detcli.sources import open_model
from tests.models import hub_models
from tests.models.hub_models import CLOSED, OPEN
from tests.models.parts import batch_of

HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}
BATCH = batch_of([(8, 8, 40, 30, 1), (20, 30, 60, 60, 2)], [], size=96)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The folder of each family's tiny model."""
    folders = {kind: tmp_path_factory.mktemp(kind) for kind in (*CLOSED, *OPEN)}
    for kind, folder in folders.items():
        hub_models.save(kind, folder)
    return folders


def opened(folder, precision=torch.float32):
    model = open_model(folder)
    model = model.finding(["a", "b"]) if model.takes_text else model
    detector = copy.deepcopy(model.detector())  # as for the EMA weights
    detector.precision = precision
    torch.manual_seed(0)
    for name, parameter in detector.named_parameters():
        if "bbox" in name and not parameter.any():  # else each box is just its anchor
            torch.nn.init.normal_(parameter, std=0.05)
    return detector


class Operations(TorchDispatchMode):
    """Notes the name and the resulting tensors of each of torch's operations."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.overloadpacket.__name__
        if name == "_local_scalar_dense" and args[0].is_meta:
            return True  # transformers checks masks and shapes, and meta tensors have no values
        result = operation(*args, **kwargs or {})
        self.seen += [(name, own) for own in tree_leaves(result) if torch.is_tensor(own)]
        return result

    def assert_only_features_are(self, half):
        assert half in {own.dtype for name, own in self.seen if name == "convolution"}
        # Boxes, reference points, anchors and sampling positions all end in an axis of 2 or 4.
        lists = [own for _, own in self.seen if own.ndim in (3, 5, 6) and own.shape[-1] in (2, 4)]
        assert half not in {own.dtype for own in lists}

    def on_the_cpu(self):
        return [(name, own.shape) for name, own in self.seen if own.is_cpu and own.numel()]


@pytest.mark.parametrize("half", HALVES.values(), ids=HALVES)
@pytest.mark.parametrize("kind", [*CLOSED, *OPEN])
@torch.no_grad()
def test_boxes_are_float32_and_near_the_exact_ones(saved, kind, half):
    detector = opened(saved[kind])
    exact, _ = detector.scored_boxes(BATCH.images)
    detector.precision = half
    with Operations() as operations:
        boxes, scores = detector.scored_boxes(BATCH.images)
    assert boxes.dtype == scores.dtype == detector.feature_map(BATCH.images).dtype == torch.float32
    centres = box_convert(boxes / 96, "xyxy", "cxcywh")[..., :2]
    assert (centres == centres.to(half)).float().mean() < 0.2
    operations.assert_only_features_are(half)
    # Queries are picked by score, so their order may change, and a near tie may go the other way.
    pixels = torch.cdist(boxes, exact, p=math.inf).amin(2)
    assert pixels.median() < 0.05


@pytest.mark.parametrize("half", HALVES.values(), ids=HALVES)
@pytest.mark.parametrize("kind", CLOSED)
def test_the_loss_is_made_of_float32_boxes(saved, kind, half):
    detector = opened(saved[kind]).train()
    torch.manual_seed(0)
    exact = detector.loss(BATCH)["total"]
    detector.precision = half
    torch.manual_seed(0)
    with Operations() as operations:
        loss = detector.loss(BATCH)["total"]
    operations.assert_only_features_are(half)
    assert loss.item() == pytest.approx(exact.item(), rel=0.05)


def overflow(detector, where):
    """Make the convolutions or the class layers overflow, until the hooks are removed."""
    if where == "features":
        layers = [layer for layer in detector.modules() if isinstance(layer, torch.nn.Conv2d)]
    else:
        layers = [layer for layer in detector.modules() if hasattr(layer, "row_classes")]
    return [layer.register_forward_hook(lambda _, __, out: out * math.inf) for layer in layers]


def gradient_norm(detector):
    gradients = [own.grad for own in detector.parameters() if own.grad is not None]
    return torch.nn.utils.get_total_norm(gradients)


@pytest.mark.parametrize("where", ["features", "scores"])
@pytest.mark.parametrize("kind", CLOSED)
def test_an_overflow_reaches_the_gradients_and_the_scaler(saved, kind, where):
    detector = opened(saved[kind], torch.float16).train()
    overflow(detector, where)
    before = copy.deepcopy(detector.state_dict())
    optimiser, scaler = torch.optim.SGD(detector.parameters(), 1), torch.GradScaler("cpu", 1)
    loss = detector.loss(BATCH)["total"]
    scaler.scale(loss).backward()
    scaler.step(optimiser)
    scaler.update()
    assert loss.isnan() and not gradient_norm(detector).isfinite() and scaler.get_scale() == 0.5
    torch.testing.assert_close(detector.state_dict(), before, rtol=0, atol=0)


def test_a_rank_that_overflows_stays_in_step(saved, tmp_path, monkeypatch):
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        detector, sums, norms = opened(saved["rf_detr"]).train(), [], []
        monkeypatch.setattr(torch.distributed, "all_reduce", lambda value, op: sums.append(value))
        shared = DistributedDataParallel(detector, find_unused_parameters=True)
        hooks = overflow(detector, "features")
        for _ in range(2):
            detector.zero_grad()
            shared(BATCH)["total"].backward()
            norms.append(gradient_norm(detector))
            for hook in hooks:
                hook.remove()
    finally:
        torch.distributed.destroy_process_group()
    assert norms[0].isnan() and norms[1].isfinite()
    assert len(sums) == 2  # its loss sums the count of objects over the ranks


def test_other_errors_of_the_loss_are_raised(saved):
    with pytest.raises(ValueError, match="boxes2 must be"):
        opened(saved["detr"]).loss(batch_of([(40, 40, 8, 8, 1)]))


@pytest.mark.parametrize("kind", [*CLOSED, *OPEN])
def test_nothing_is_made_on_the_cpu_for_a_model_elsewhere(saved, kind):
    detector, images = opened(saved[kind]).to("meta"), BATCH.images.to("meta")
    with Operations() as operations:
        assert all(
            own.is_meta for own in (*detector.scored_boxes(images), detector.feature_map(images))
        )
    if kind.startswith("owl"):  # at another size than its own, transformers moves priors over
        with Operations() as operations:
            detector.scored_boxes(images.new_zeros(1, 128, 128, 3))
    assert not operations.on_the_cpu()


def test_nor_is_anything_on_the_way_to_the_loss(saved, monkeypatch):
    def loss(logits, labels, device, boxes, *rest):  # the matcher would need values
        return logits.sum() + (boxes[0, :2] - labels[0]["boxes"]).sum(), {}, None

    monkeypatch.setitem(LOSS_MAPPING, "ForObjectDetection", loss)
    detector, batch = opened(saved["detr"]).train().to("meta"), BATCH.apply(lambda t: t.to("meta"))
    with Operations() as operations:
        assert detector.loss(batch)["total"].is_meta
    assert not operations.on_the_cpu()
