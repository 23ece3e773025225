"""Small detectors and batches for the tests of parts."""

import numpy as np
import torch

from detcli.config import load_config
from detcli.data.augment import Sample
from detcli.data.prepare import checked_labels, load_images, split_data
from detcli.data.table import Problems
from detcli.engine.machine import Machine
from detcli.engine.plan import make_plan
from detcli.inference.card import Card
from detcli.inference.preprocess import Preprocessing
from detcli.models.batch import Batch
from detcli.models.build import build_detector

TINY = ["model.backbone.name=test_efficientnet", "model.backbone.pretrained=false"]
TINY_CONTEXT = ["model.context={name: test_vit, layers: [1, 2], cell: 16}"]
FAMILIES = "yolo_af yolov3 yolox retinanet fcos centernet faster_rcnn rt_detr yolo_e2e".split()  # noqa: SIM905


def detector(config="yolo_af", *overrides, classes=3):
    torch.manual_seed(0)
    return build_detector(load_config(config, [*TINY, *overrides]).model, classes)


def batch_of(*images, size=64, ignored=()):
    """Each image is a list of (x1, y1, x2, y2, label). The rows in `ignored` are crowds."""
    rng, samples = np.random.default_rng(0), []
    for rows in images:
        rows = np.array(rows, np.float32).reshape(-1, 5)
        pixels = rng.integers(0, 256, (size, size, 3), dtype=np.uint8)
        crowd = np.isin(np.arange(len(rows)), ignored)
        samples.append(Sample(pixels, rows[:, :4], rows[:, 4].astype(np.int64), crowd))
    return Batch.of(samples)


def hard_batch():
    """An empty image, a 2-pixel object and 500 objects."""
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 40, (500, 2))
    many = np.c_[corners, corners + rng.uniform(1, 24, (500, 2)), rng.integers(3, size=500)]
    return batch_of([], [(61, 61, 63, 63, 1)], many, ignored=[7])


def planned(config, data, *overrides, **machine):
    """The plan for a config on a dataset, and the dataset's splits."""
    config = load_config(config, [f"data.path={data}", *overrides])
    splits = split_data(config.data, checked_labels(config.data))
    return make_plan(config, splits.train, splits.val, Machine(**machine)), splits


def training_images(config, data, *overrides):
    """The card of a run, and its training images."""
    plan, splits = planned(config, data, *overrides)
    preprocessing = Preprocessing(plan.config.data.size)
    card = Card(config=plan.config, classes=[], category_ids=[], preprocessing=preprocessing)
    return card, load_images(plan.config.data, splits, Problems()).train


def learner_config(batch, *overrides):
    return load_config(None, [f"train.batch={batch}", "data.size=64", *overrides])
