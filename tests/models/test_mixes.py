import dataclasses
import itertools
import re
from pathlib import Path

import pytest
import torch

from detcli.config import LossConfig
from detcli.errors import UserError
from detcli.models.losses.dense import DenseLoss
from detcli.models.priors import make_priors
from detcli.registry import ASSIGNERS, BOX_LOSSES, CLASS_LOSSES, HEADS
from tests.models.parts import FAMILIES, batch_of, detector, hard_batch

POINTS = ("task_aligned", "simota", "center_sampling", "gaussian")
PERMITTED = {
    **dict.fromkeys(("decoupled", "yolox", "fcos"), POINTS),
    "retina": ("task_aligned", "simota", "max_iou", "best_anchor"),
    "coupled": ("best_anchor",),
    "centernet": ("gaussian",),
    "query": ("hungarian",),
}
SIGMOID_LOSSES = sorted(CLASS_LOSSES.parts.keys() - {"softmax"})


def assert_sound(losses, parameters):
    total = sum(losses.values())
    gradients = torch.autograd.grad(total, parameters, retain_graph=True)  # raises if one is unused
    assert total.isfinite() and total > 0
    assert all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize("assigner", ASSIGNERS.parts)
@pytest.mark.parametrize("head", PERMITTED)
def test_each_mix_gives_finite_gradients_or_is_refused(head, assigner):
    one_level = head == "centernet" or assigner == "gaussian"
    mix = [f"model.head.type={head}", f"model.assigner.type={assigner}"]
    mix += ["model.neck.levels=[4]"] * one_level
    if assigner not in PERMITTED[head]:
        with pytest.raises(UserError, match=r"model\.assigner: "):
            detector("yolo_af", *mix)
        return
    model, batch = detector("yolo_af", *mix), hard_batch()
    output = None if head == "query" else model.head(model.features(batch.images))
    for classes, box in itertools.product(SIGMOID_LOSSES, BOX_LOSSES.parts):
        config = LossConfig(classes={"type": classes}, box={"type": box})
        if output is not None:
            criterion = DenseLoss(model.criterion.assigner, config, model.head.extra)
            assert_sound(criterion(output, batch), [output.logits, output.raw_boxes])
        elif "iou" in box:
            model.class_loss, model.box_loss = (
                CLASS_LOSSES.build(config.classes),
                BOX_LOSSES.build(config.box),
            )
            assert_sound(model.loss(batch), list(model.head.parameters()))


@pytest.mark.parametrize("config", FAMILIES)
@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
def test_every_weight_gets_a_gradient_even_from_empty_images(config, precision):
    model = detector(config)
    model.precision = precision
    for batch in (hard_batch(), batch_of([], [])):
        losses = model.loss(batch)
        assert {loss.dtype for loss in losses.values()} == {torch.float32}
        assert_sound(losses, [p for p in model.parameters() if p.requires_grad])
    assert model.eval().detect(batch.images.numpy(), 1e-6)[0].boxes.dtype == "float32"


@pytest.mark.parametrize("config", FAMILIES)
def test_a_crowd_is_not_taught_as_background(config):
    model, everything = detector(config, classes=1), [(-999, -999, 999, 999, 0)]
    assert model.loss(batch_of([], []))["class"] > 0
    crowded = model.loss(batch_of(everything, everything, ignored=[0]))
    assert sum(loss for name, loss in crowded.items() if name != "denoising") == 0


@pytest.mark.parametrize("config", sorted(set(FAMILIES) - {"faster_rcnn", "rt_detr"}))
class TestDenseHeads:
    def test_each_object_gets_a_prior_and_no_prior_gets_two(self, config):
        model = detector(config)
        batch = batch_of([(61, 61, 63, 63, 1), (2, 2, 50, 40, 0)], [(9, 9, 40, 40, 0)] * 2)
        objects = batch.objects
        prior, chosen, *_ = model.criterion.assigner(
            model.head(model.features(batch.images)), objects
        )
        assert chosen[:2].any(1).all() and chosen[2:].any()
        slots = (objects.image[:, None] * 10**6 + prior)[chosen]
        assert len(slots.unique()) == len(slots)

    def test_the_host_never_waits_for_the_device(self, config):
        # Meta tensors have no values, so any step that needs one on the host raises.
        model, batch = detector(config), hard_batch().apply(lambda tensor: tensor.to("meta"))
        output = model.head(model.features(hard_batch().images))
        output = dataclasses.replace(
            output,
            logits=output.logits.to("meta"),
            raw_boxes=output.raw_boxes.to("meta"),
            extra=None if output.extra is None else output.extra.to("meta"),
            priors=make_priors(
                [torch.empty(1, 1, *size, device="meta") for size in output.priors.sizes],
                model.head.strides,
                model.head.shapes,
            ),
        )
        losses = model.criterion(output, batch)
        assert all(loss.is_meta and loss.ndim == 0 for loss in losses.values())


def test_max_iou_equals_comparing_every_anchor():
    from torchvision.ops import box_iou

    model, batch = (
        detector("retinanet"),
        batch_of([(10, 30, 42, 70, 0), (80, 60, 120, 90, 1)], size=128),
    )
    output = model.head(model.features(batch.images))
    found = model.criterion.assigner(output, batch.objects)
    overlap = box_iou(output.priors.anchors, batch.objects.boxes).amax(1)
    assert (
        sorted(found.prior[found.chosen].tolist()) == (overlap >= 0.5).nonzero().flatten().tolist()
    )
    assert torch.equal(found.background[0, :, 0] > 0, overlap < 0.4)


@pytest.mark.parametrize(
    ("config", "change", "cause"),
    [
        ("yolo_af", "model.head.bin=8", "Did you mean 'bins'"),
        ("yolo_af", "model.head.bins=many", "model.head.bins"),
        ("yolo_af", "model.neck.type=fnp", "unknown neck"),
        ("yolo_af", "model.neck.levels=[8, 32]", "double"),
        ("yolo_af", "model.loss.class.type=softmax", "background class"),
        ("yolo_af", "model.backbone.name=hf-hub:a/b", "timm has no model"),
        ("yolo_af", "model.assigner.type=gaussian", "one level"),
        ("fcos", "model.neck.type=none", "shares its layers"),
        ("centernet", "model.neck.levels=[4, 8]", "one level"),
        ("yolov3", "model.head.anchors=[[1, 1], [2, 2]]", "shared out"),
        ("yolov3", "model.one_to_one=true", "only be trained"),
        ("faster_rcnn", "model.loss.box.type=giou", "built in"),
        ("rt_detr", "model.loss.box.type=l1", "L1 already"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(config, change, cause):
    with pytest.raises(UserError, match=cause):
        detector(config, change)


def test_the_documented_own_head_trains(tiny_data):
    page = (Path(__file__).parents[2] / "docs/own-parts.md").read_text()
    example = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    offline = example.replace('"yolo_af"', '"smoke"').replace('"demo"', repr(str(tiny_data)))
    exec(offline, scope := {})
    assert type(scope["model"].detector.head) is HEADS.parts.pop("linear")
    assert scope["run"].metrics["epochs"] == 2
