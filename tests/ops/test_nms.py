import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision

import detcli
from detcli.bench.peers import reference_nms
from detcli.bench.timing import LAYOUTS, make_boxes
from detcli.config import NmsConfig
from detcli.ops import nms, soft_nms
from detcli.ops.nms_gpu import nms_on_gpu
from detcli.ops.suppress import suppress


def per_class_torchvision(boxes, scores, iou, labels):
    kept = []
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        kept += rows[
            torchvision.ops.nms(torch.tensor(boxes[rows]), torch.tensor(scores[rows]), iou).numpy()
        ].tolist()
    return sorted(kept, key=lambda row: (-scores[row], row))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("seed", range(40))
def test_equals_torchvision_with_ties_and_odd_boxes(seed, dtype):
    rng = np.random.default_rng(seed)
    count = rng.choice([1, 7, 100, 192, 193, 1500])
    corners = rng.integers(-30, 30, (count, 2)) * rng.choice([1, 0.1, 7])
    sides = rng.integers(-1, 12, (count, 2)) * rng.choice([1, 1, 1, 30], (count, 1))
    boxes = np.c_[corners, corners + sides].astype(dtype)
    scores = rng.normal(size=count).round(1).astype(dtype)
    labels = rng.choice([-(2**62), 0, 1, 5, 2**62][: rng.integers(1, 6)], count)
    iou = float(rng.choice([0, 0.1, 1 / 3, 0.5, 0.6, 0.75, 1]))
    assert nms(boxes, scores, iou, labels).tolist() == per_class_torchvision(
        boxes, scores, iou, labels
    )
    assert nms(boxes, scores, iou).tolist() == per_class_torchvision(boxes, scores, iou, 0 * labels)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_equals_torchvision_on_many_boxes(layout):
    boxes, scores, labels = make_boxes(layout, 8000, 3)
    assert nms(boxes, scores, 0.5, labels).tolist() == per_class_torchvision(
        boxes, scores, 0.5, labels
    )


def test_an_iou_equal_to_the_threshold_stays():
    boxes = [[0, 0, 2, 1], [0, 0, 1, 1]]
    assert nms(boxes, [1, 1], 0.5).tolist() == [0, 1]
    assert nms(boxes, [1, 1], 0.49).tolist() == [0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_tensors_give_tensors(dtype):
    boxes = torch.tensor(
        [[-9, -9, 0, 0], [-9, -8, 0, 0], [-9, -9, 0, 0.0]], dtype=dtype, requires_grad=True
    )
    keep = detcli.ops.nms(
        boxes, torch.tensor([0.5, 0.9, 0.1], dtype=dtype), 0.5, torch.tensor([0, 0, 79])
    )
    assert (keep.dtype, keep.tolist()) == (torch.int64, [1, 2])


def test_empty_and_bad_input():
    assert nms([], [], 0.5).tolist() == soft_nms(np.empty((0, 4)), [])[0].tolist() == []
    for count in (2, 300):
        boxes, scores = np.ones((count, 4), np.float32), np.ones(count, np.float32)
        for bad in ((boxes * np.nan, scores), (boxes, scores * np.nan), (boxes, scores[1:])):
            with pytest.raises(ValueError, match=r"finite|NaN|expected"):
                nms(*bad, 0.5)


def test_soft_nms_worked_values():
    boxes, scores = np.array([[0, 0, 4, 1], [0, 0, 3, 1.0]]), np.array([0.9, 0.8])
    assert soft_nms(boxes, scores, 0.3)[1] == pytest.approx([0.9, 0.8 * 0.25])
    gaussian = soft_nms(boxes, scores, method="gaussian", sigma=0.5)[1]
    assert gaussian == pytest.approx([0.9, 0.8 * np.exp(-(0.75**2) / 0.5)])


@pytest.mark.parametrize("kind", ["hard", "soft_linear", "soft_gaussian"])
@pytest.mark.parametrize("agnostic", [False, True])
def test_each_config_equals_the_textbook_loop(kind, agnostic):
    boxes, scores, labels = make_boxes("crowded", 700, 3)
    boxes, config = (
        boxes.astype(float),
        NmsConfig(type=kind, iou=0.4, agnostic=agnostic, max_detections=999),
    )
    keep, new = suppress(boxes, scores, labels, config, 0.001)
    expected = reference_nms(boxes, scores, None if agnostic else labels, config)
    assert keep.tolist() == expected[0]
    assert new == pytest.approx(expected[1], rel=1e-5)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_gpu_path_keeps_classes_apart_at_negative_coordinates(device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    boxes, scores, labels = make_boxes("crowded", 2000, 80)
    boxes = (boxes - 3000).astype(np.float16)
    corners, values, classes = (torch.tensor(v, device=device) for v in (boxes, scores, labels))
    expected = per_class_torchvision(boxes.astype(float), scores.astype(float), 0.5, labels)
    assert nms_on_gpu(corners, values, 0.5, classes).tolist() == expected


def test_kernels_are_cached_from_a_read_only_install_without_torch(tmp_path):
    package = tmp_path / "detcli"
    shutil.copytree(
        Path(detcli.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    (package / "ops/__pycache__").write_text("")  # unwritable even for root
    code = (
        "import sys, detcli.ops as o; o.nms([[0, 0, 1, 1]], [1]); "
        "print(sum(o.nms_kernels.hard_few.stats.cache_hits.values()), 'torch' in sys.modules)"
    )
    home = {"HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": str(tmp_path / "home")}
    for expected in ("0 False", "1 False"):
        out = subprocess.check_output(
            [sys.executable, "-c", code], cwd=tmp_path, env=os.environ | home
        )
        assert out.decode().strip() == expected
