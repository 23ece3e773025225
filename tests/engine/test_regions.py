"""An ignored region is left out of the loss and the score, whatever the class."""

import numpy as np
import pytest
import torch

import detcli
from detcli.data.augment import Sample
from detcli.data.cache import ImageCache
from detcli.data.read import read_dataset
from detcli.models.batch import Batch
from detcli.models.losses.dense import outside_regions
from tests.samples import picture, results_json, write


@pytest.fixture
def data(tmp_path):
    picture(tmp_path / "1.jpg")
    shapes = {
        "cat": [[0, 0], [20, 20]],
        "dog": [[0, 30], [20, 50]],
        "__ignore__": [[50, 0], [100, 50]],
    }
    write(tmp_path / "1.json", {"shapes": [{"label": k, "points": v} for k, v in shapes.items()]})
    return tmp_path


@pytest.mark.parametrize("metric", ["coco", "coco-fast", "ap50"])
def test_a_detection_in_a_region_is_no_false_positive(data, tmp_path_factory, metric):
    rows = [(1, 1, [0, 0, 20, 20], 0.5), (1, 2, [0, 30, 20, 20], 0.5)]
    rows += [(1, label, [50, 0, 50, 50], 0.9) for label in (1, 2)]
    results = write(tmp_path_factory.mktemp("out") / "results.json", results_json(rows))
    assert detcli.evaluate(results=results, data=data, metric=metric).ap == pytest.approx(1)


def test_a_region_is_not_background_to_the_loss(data):
    images = ImageCache(read_dataset(data).splits["train"], 100)
    batch = Batch.of([Sample.of(images.table, 0, images[0])])
    points = torch.tensor([[30.0, 25], [75, 25]])
    weights = outside_regions(points, torch.Size((1, 2, 2)), batch.ignored)
    assert np.array_equal(weights[0], [[1, 1], [0, 0]])
