import cv2
import numpy as np
import pytest
from PIL import Image

import detcli
from detcli.config import Config
from detcli.data.cache import TileCache
from detcli.data.read import read_dataset
from detcli.data.tiles import windows
from detcli.inference.card import Card
from detcli.inference.detections import Detections
from detcli.inference.predictor import Predictor
from detcli.inference.preprocess import Preprocessing
from detcli.ops.boxes import iou, to_xyxy
from tests.samples import coco_json, write


class Blobs:
    """Finds each white patch exactly, as far as it is shown."""

    def detect(self, images, min_score):
        found = []
        for image in images:
            stats = cv2.connectedComponentsWithStats((image[..., 0] > 200).astype(np.uint8))[2][1:]
            scores = np.random.default_rng(len(stats)).uniform(0.5, 1, len(stats))
            found.append(Detections(to_xyxy(stats[:, :4] * 1.0), scores, np.zeros(len(stats), int)))
        return found


@pytest.mark.parametrize("seed", range(20))
def test_windows_cover_the_image_and_overlap(seed):
    size = tuple(np.random.default_rng(seed).integers(1, 900, 2).tolist())
    whole, *tiles = windows(size, 128).tolist()
    assert whole == [0, 0, *size] and bool(tiles) == (max(size) > 128)
    for axis in (0, 1) if tiles else ():
        starts = sorted({tile[axis] for tile in tiles})
        assert starts[0] == 0 and max(tile[axis + 2] for tile in tiles) == size[axis]
        assert (np.diff(starts) <= 96).all()


@pytest.mark.parametrize("seed", range(20))
def test_each_object_is_found_once_and_whole(seed):
    rng, image, truth = np.random.default_rng(seed), np.zeros((700, 900, 3), np.uint8), []
    for most in [400] * 3 + [120] * 20 + [20] * 60:  # from several tiles wide, to tiny
        width, height = rng.integers(6, most, 2)
        x, y = rng.integers(0, 900 - width), rng.integers(0, 700 - height)
        if not image[max(y - 20, 0) : y + height + 20, max(x - 20, 0) : x + width + 20].any():
            image[y : y + height, x : x + width] = 255
            truth.append((x, y, x + width, y + height))
    card = Card(
        config=Config(), classes=["a"], category_ids=[1], preprocessing=Preprocessing(160, tile=160)
    )
    (found,) = Predictor(Blobs(), card).predict(image)
    assert len(found.boxes) == len(truth)
    assert iou(np.array(truth)[:, None], found.boxes).max(1).min() > 0.6


@pytest.mark.parametrize("seconds", [None, 60])
def test_training_tiles_keep_pixels_and_boxes_together(tmp_path, seconds):
    image = np.zeros((200, 300, 3), np.uint8)
    image[90:130, 110:180] = 255
    Image.fromarray(image).save(tmp_path / "1.jpg", quality=100)
    truth = write(tmp_path / "a.json", coco_json([(1, 1, (110, 90, 70, 40))], size=(300, 200)))
    tiles = TileCache(read_dataset(truth).splits["train"], 128, 128)
    if seconds:  # cut once, and never decoded again
        tiles.spill(tmp_path, seconds)
        (tmp_path / "1.jpg").unlink()
    table = tiles.table
    assert len(table) == 1 + 3 * 2 and table.crowd.any() and not table.crowd.all()
    for row in range(1, len(table)):
        (found,) = Blobs().detect([tiles[row]], 0)
        assert np.allclose(found.boxes, table.clipped[table.rows(row)])


def test_a_checkpoint_remembers_its_tile(tiny_data, smoke_run):
    options = {"data": tiny_data, "epochs": 1, "size": 128, "start_from": smoke_run.folder}
    run = detcli.train("smoke", tile=128, **options)
    assert detcli.load(run.folder).card.preprocessing.tile == 128
    assert detcli.evaluate(run.folder).ap == pytest.approx(run.score.ap, abs=1e-6)
    assert detcli.evaluate(run.folder, tile=0).ap != pytest.approx(run.score.ap, abs=1e-6)
