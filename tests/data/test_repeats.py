import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

import detcli
from detcli.data import repeats
from detcli.data.checks import check_labels
from detcli.data.demo import draw_scene
from detcli.data.read import read_dataset
from detcli.data.repeats import leaked, new_images
from tests.samples import picture, write


def test_uncompressed_images_that_differ_in_one_pixel_are_no_copies(tmp_path):
    data, more = tmp_path / "data", tmp_path / "more"
    for row, file in enumerate([data / "a.bmp", data / "b.bmp", more / "c.bmp"]):
        pixels = np.zeros((200, 200, 3), np.uint8)
        pixels[20 + row, 7] = 255
        file.parent.mkdir(exist_ok=True)
        Image.fromarray(pixels).save(file)
    (data / "a.txt").write_text("0 0.5 0.5 0.2 0.2")
    shutil.copy(data / "b.bmp", more / "copy.bmp")
    shutil.copy(more / "c.bmp", more / "twin.bmp")
    (more / "empty.bmp").touch()
    check_labels(dataset := read_dataset(data))
    assert "duplicate images" not in {problem.kind for problem in dataset.problems}
    kept = new_images([*sorted(map(str, more.iterdir())), str(data / "a.bmp")], dataset)
    assert kept == [str(more / f"{name}.bmp") for name in ("c", "empty", "twin")]


def photo(seed):
    """A demo scene, and its boxes (k, 4) as YOLO has them."""
    rng, objects = np.random.default_rng(seed), []
    while not objects:
        pixels, objects = draw_scene(rng)
    x, y, w, h = (np.array([box for _, box in objects]) / np.tile(pixels.shape[1::-1], 2)).T
    return Image.fromarray(pixels), np.c_[x + w / 2, y + h / 2, w, h]


def save(path, image, boxes, **options):
    write(path.with_suffix(".txt"), "\n".join("0 {} {} {} {}".format(*box) for box in boxes))
    image.save(path, **options)


def leaks(folder):
    splits = read_dataset(folder).splits
    return {
        Path(file).name for file in splits["train"].files[leaked(splits["train"], splits["val"])]
    }


@pytest.mark.parametrize("large", [False, True])
def test_copies_leak_and_other_scenes_do_not(tmp_path, monkeypatch, large):
    monkeypatch.setattr(repeats, "FEW_FILES", 0 if large else 100)
    for n in range(6):
        save(tmp_path / f"val/v{n}.png", *photo(n))
        save(tmp_path / f"train/other{n}.png", *photo(10 + n))
    image, boxes = photo(0)
    save(tmp_path / "train/equal.png", image, [])
    save(tmp_path / "train/encoded.jpg", *photo(1), quality=50)
    image, boxes = photo(2)
    save(tmp_path / "train/resized.jpg", image.resize((160, 160)), boxes)
    image, boxes = photo(3)
    save(tmp_path / "train/bright.jpg", ImageEnhance.Brightness(image).enhance(1.15), boxes)
    image, boxes = photo(4)
    save(tmp_path / "train/flipped.jpg", ImageOps.mirror(image), np.abs(boxes - (1, 0, 0, 0)))
    save(tmp_path / "train/v5.jpg", photo(5)[0], [], quality=90)
    save(tmp_path / "train/unlabelled.jpg", photo(5)[0], [], quality=95)
    found = {"equal.png", "encoded.jpg", "resized.jpg", "bright.jpg", "flipped.jpg", "v5.jpg"}
    assert leaks(tmp_path) == found | (set() if large else {"unlabelled.jpg"})
    problems = [p for p in detcli.check_data(tmp_path).dataset.problems if "leaks" in p.kind]
    assert {Path(p.file).name for p in problems} == leaks(tmp_path)
    assert all(p.message.endswith("training leaves it out") for p in problems)


@pytest.mark.parametrize("side", [6, 40])
def test_a_fixed_camera_with_other_objects_does_not_leak(tmp_path, side):
    for n, name in enumerate(["val/a_jpg.rf.1", "train/a_jpg.rf.2", "train/b", "train/c", "val/d"]):
        image, x = photo(0)[0].resize((800, 600)), 100 + 150 * n
        if n < 3:
            image.paste("white", (x, 300, x + side, 300 + side))
        box = np.array([x + side / 2, 300 + side / 2, side, side]) / (800, 600, 800, 600)
        save(tmp_path / f"{name}.jpg", image, [box][: n < 3], quality=80 + n)
    assert leaks(tmp_path) == set()


def test_pages_of_one_layout_do_not_leak(tmp_path):
    rng = np.random.default_rng(0)
    for name in ("val/1", "train/1", "train/2"):
        page = Image.new("RGB", (400, 560), "white")
        for y in range(40, 500, 20):
            ImageDraw.Draw(page).text((30, y), "".join(rng.choice([*"abcdefg  "], 55)), "black")
        save(tmp_path / f"{name}.png", page, [(0.5, 0.5, 0.9, 0.9)])
    assert leaks(tmp_path) == set()


def test_a_roboflow_name_leaks_only_with_its_photo(tmp_path):
    image, boxes = photo(3)
    save(tmp_path / "val/image_jpg.rf.1.jpg", image, boxes)
    save(tmp_path / "train/image_jpg.rf.2.jpg", *photo(1))
    save(tmp_path / "train/image_jpg.rf.3.jpg", image.convert("L").rotate(6), boxes)
    assert leaks(tmp_path) == {"image_jpg.rf.3.jpg"}


def test_a_misleading_hint_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(repeats, "FEW_FILES", 0)
    monkeypatch.setattr(repeats, "PATIENCE", 3)
    monkeypatch.setattr("detcli.parallel.MOST_THREADS", 1)
    compared = []
    monkeypatch.setattr(repeats, "same_picture", lambda *pair: compared.append(pair))
    for n in range(40):
        write(
            picture(tmp_path / f"{'train' if n else 'val'}/{n}.jpg").with_suffix(".txt"),
            "0 .5 .5 .2 .2",
        )
    assert leaks(tmp_path) == set()
    assert 3 <= len(compared) < 10


def test_unlabelled_near_copies_are_not_new(tmp_path):
    save(tmp_path / "data/a.png", *photo(0))
    ImageOps.mirror(photo(0)[0]).save(tmp_path / "copy.jpg", quality=90)
    photo(1)[0].save(tmp_path / "new.jpg")
    files, dataset = (
        [str(tmp_path / name) for name in ("copy.jpg", "new.jpg")],
        read_dataset(tmp_path / "data"),
    )
    assert new_images(files, dataset) == files[1:]
    assert new_images(["gone.jpg"], dataset) == ["gone.jpg"]
