import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from detcli.data.cache import ImageCache
from detcli.data.images import ImageError, read_header, read_image
from detcli.data.read import read_dataset
from detcli.data.table import Problems
from tests.samples import coco_json, picture, write


def turned_photo(path, orientation):
    """100 x 50 on disk, black but for a white box at x 10 to 30, y 10 to 40."""
    pixels = np.zeros((50, 100, 3), np.uint8)
    pixels[10:40, 10:30] = 255
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(pixels).save(path, exif=exif, quality=100)
    return path


def white_box(pixels):
    ys, xs = np.nonzero(pixels[..., 0] > 128)
    return [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_images_are_upright(tmp_path, orientation, suffix):
    viewer = ImageOps.exif_transpose(Image.open(turned_photo(tmp_path / "v.png", orientation)))
    path = tmp_path / f"a.{suffix}"
    Image.open(tmp_path / "v.png").save(path, exif=Image.open(tmp_path / "v.png").getexif())
    pixels, size = read_image(path)
    assert size == viewer.size == read_header(path)[:2]
    assert white_box(pixels) == white_box(np.asarray(viewer))
    assert read_image(path, 20)[0].shape[1::-1] == (size[0] // 5, size[1] // 5)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("labelled_upright", [False, True])
def test_labels_agree_with_a_turned_photo(tmp_path, orientation, labelled_upright):
    x1, y1, x2, y2 = box = white_box(read_image(turned_photo(tmp_path / "1.jpg", orientation))[0])
    upright = ([int(v) for v in (x1, y1, x2 - x1, y2 - y1)], (50, 100))
    xywh, size = upright if labelled_upright else ((10, 10, 20, 30), (100, 50))
    write(tmp_path / "a.json", coco_json([(1, 1, xywh)], size=size))
    assert read_dataset(tmp_path).splits["train"].clipped.tolist() == [box]


@pytest.mark.parametrize(
    ("image", "suffix", "colour"),
    [
        (Image.fromarray(np.full((8, 8), 128 * 257, np.uint16)), "png", (128, 128, 128)),
        (Image.fromarray(np.full((8, 8), 128 * 257, np.uint16)), "tif", (128, 128, 128)),
        (Image.new("L", (8, 8), 77), "png", (77, 77, 77)),
        (Image.new("RGB", (8, 8), (255, 0, 0)).quantize(), "png", (255, 0, 0)),
        (Image.new("RGBA", (8, 8), (255, 0, 0, 0)), "png", (255, 255, 255)),
        (Image.new("LA", (8, 8), (0, 128)), "png", (127, 127, 127)),
        (Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "jpg", (255, 0, 0)),
    ],
)
def test_any_mode_looks_as_in_a_viewer(tmp_path, image, suffix, colour):
    image.save(tmp_path / f"a.{suffix}")
    pixels, _ = read_image(tmp_path / f"a.{suffix}")
    assert (pixels.shape, pixels.dtype) == ((8, 8, 3), np.uint8)
    assert np.abs(pixels - np.array(colour)).max() <= 2


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp"])
def test_a_file_that_is_cut_short_is_noticed(tmp_path, suffix):
    whole = picture(tmp_path / f"whole.{suffix}", (300, 300)).read_bytes()
    write(tmp_path / f"longer.{suffix}", whole + b"trailing bytes are harmless")
    write(tmp_path / f"cut.{suffix}", whole[:2000])
    write(tmp_path / "whole.txt", "0 0.5 0.5 0.2 0.2")
    dataset, problems = read_dataset(tmp_path), Problems()
    ImageCache(dataset.splits["train"], 64).fill(0, problems)
    assert [(p.kind, Path(p.file).stem) for p in problems] == [("corrupt images", "cut")]


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize("side", [25_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    data = picture(tmp_path / "a.png").read_bytes()
    chunk = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    path = write(
        tmp_path / "a.png", data[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + data[33:]
    )
    with pytest.raises(ImageError, match="limit of 500,000,000 pixels"):
        read_image(path)
