"""Every family of detector: accuracy and speed, the loss's share of a step, and torchvision."""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import torch
from measure import DETCLI, measure
from torch import nn
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import FeaturePyramidNetwork
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool

import detcli
from detcli.config import load_config
from detcli.data.images import read_image
from detcli.data.prepare import checked_labels, load_images, split_data
from detcli.engine.batches import Batches
from detcli.engine.group import Group
from detcli.engine.learner import Learner
from detcli.engine.machine import Machine
from detcli.engine.plan import make_plan
from detcli.engine.request import make_request
from detcli.engine.start import start_model
from detcli.models.batch import Batch
from detcli.models.dense import DenseDetector
from detcli.runtimes.device import place

FAMILIES = (
    "yolo_af",
    "yolo_e2e",
    "yolox",
    "yolov3",
    "retinanet",
    "fcos",
    "centernet",
    "faster_rcnn",
    "rt_detr",
)
CPU, STEPS = torch.device("cpu"), 12


def seconds_each(work: Callable, items: list) -> float:
    """The median time of `work` per item, after one pass to warm up."""
    times = []
    for item in items * 2:
        begun = time.perf_counter()
        work(item)
        times.append(time.perf_counter() - begun)
    return statistics.median(times[len(items) :])


def accuracy(data: Path, out: Path, names: list[str], minutes: float) -> None:
    """One table row per config: a timed run, then the latency of one image array to boxes."""
    for name in names:
        folder = out / f"{name}-{data.name}"
        options = (
            "--data",
            data,
            "--size",
            416,
            "--minutes",
            minutes,
            "--out",
            folder,
            "--overwrite",
        )
        measure(*DETCLI, "train", name, *options)
        found = json.loads((folder / "metrics.json").read_text())
        images = [read_image(file)[0] for file in sorted(data.rglob("*.jpg"))[:20]]
        ms = 1000 * seconds_each(detcli.load(folder).predict, images)
        print(
            "| `{}` | {ap:.3f} | {ap50:.3f} | {images_per_second:.0f} | {:.0f} |".format(
                name, ms, **found
            ),
            flush=True,
        )


def prepared(name: str, data: Path) -> tuple[Learner, list[Batch]]:
    """A learner whose backbone trains, and some batches."""
    config = load_config(name, {"data.path": str(data), "data.size": 416, "train.thaw": 0})
    dataset = checked_labels(config.data)
    splits = split_data(config.data, dataset)
    config = make_plan(config, splits.train, splits.val, Machine()).config
    model, card = start_model(make_request(config, {}, None, False, False), config, splits)
    batches = Batches(load_images(config.data, splits, dataset.problems).train, card, 4, Group())
    orders = islice(batches.orders(0, lambda step: 1), STEPS)
    return Learner(place(model, CPU, "auto"), config, Group()), [batches[o] for o in orders]


def loss_seconds(model: DenseDetector, batches: list[Batch]) -> float:
    """Assignment, loss and the loss's own backward pass, for each head that the model has."""
    heads = [(model.head, model.criterion), (model.one_to_one_head, model.one_to_one_criterion)]
    total = 0.0
    for head, criterion in (pair for pair in heads if pair[0] is not None):
        with torch.no_grad():
            outputs = [(criterion, head(model.features(batch.images)), batch) for batch in batches]

        def run(item: tuple) -> None:
            criterion, output, batch = item
            raw = (output.logits, output.raw_boxes, output.extra)
            leaves = [values.requires_grad_() for values in raw if values is not None]
            torch.autograd.grad(sum(criterion(output, batch).values()), leaves)

        total += seconds_each(run, outputs)
    return total


class PeerBackbone(nn.Module):
    """The same timm model and frozen layers, under torchvision's FPN of the same width."""

    def __init__(self, ours: DenseDetector) -> None:
        super().__init__()
        import timm

        self.body = timm.create_model(
            ours.backbone.config.name, pretrained=True, features_only=True
        )
        for theirs, own in zip(self.body.parameters(), ours.backbone.body.parameters()):
            theirs.requires_grad_(own.requires_grad)
        self.out_channels, self.levels = ours.neck.channels[0], len(ours.neck.strides)
        self.fpn = FeaturePyramidNetwork(
            ours.backbone.channels, self.out_channels, LastLevelMaxPool()
        )

    def forward(self, images: torch.Tensor) -> dict[str, torch.Tensor]:
        maps = self.fpn({str(n): level for n, level in enumerate(self.body.eval()(images)[2:])})
        return dict(islice(maps.items(), self.levels))


def torchvision_seconds(name: str, ours: DenseDetector, batches: list[Batch]) -> float:
    """A training step of torchvision's own model, with channels_last and a fused optimiser."""
    strides = ours.neck.strides
    if name == "retinanet":
        sizes = tuple(tuple(s * scale for scale in (3, 3.8, 4.8)) for s in strides)
        kind, anchors = detection.RetinaNet, AnchorGenerator(sizes, ((0.5, 1, 2),) * len(strides))
    else:
        kind, anchors = (
            detection.FCOS,
            AnchorGenerator(tuple((s,) for s in strides), ((1.0,),) * len(strides)),
        )
    model = kind(PeerBackbone(ours), ours.head.classes, anchor_generator=anchors, _skip_resize=True)
    model.train().to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(
        [p for p in model.parameters() if p.requires_grad], 1e-5, fused=True
    )

    def step(batch: Batch) -> None:
        objects = batch.objects
        columns = zip(objects.boxes.split(objects.counts), objects.labels.split(objects.counts))
        targets = [{"boxes": boxes, "labels": labels} for boxes, labels in columns]
        optimiser.zero_grad()
        sum(model(list(batch.images.permute(0, 3, 1, 2) / 255), targets).values()).backward()
        optimiser.step()

    return seconds_each(step, batches)


def steps(data: Path, names: list[str]) -> None:
    """Where a training step's time goes."""
    for name in names:
        learner, batches = prepared(name, data)
        step = seconds_each(lambda batch, learner=learner: learner.step(batch, 0, 0.1), batches)
        line = f"{name}: {4 / step:.1f} images/s"
        if isinstance(model := learner.model, DenseDetector):
            line += f", assignment and loss {loss_seconds(model, batches) / step:.1%}"
        if name in ("retinanet", "fcos"):
            peer = torchvision_seconds(name, model, batches)
            line += f"; torchvision {4 / peer:.1f} images/s, {peer / step:.1f}x"
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("accuracy", "steps"))
    parser.add_argument("data", type=Path, help="a dataset")
    parser.add_argument("--configs", nargs="+", default=FAMILIES)
    parser.add_argument("--minutes", type=float, default=4)
    parser.add_argument("--out", type=Path, help="keep the runs here")
    options = parser.parse_args()
    if options.what == "steps":
        return steps(options.data.resolve(), options.configs)
    with tempfile.TemporaryDirectory() as scratch:
        accuracy(options.data, options.out or Path(scratch), options.configs, options.minutes)


if __name__ == "__main__":
    main()
