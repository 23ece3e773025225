import struct
import zlib
from contextlib import suppress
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


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_images_are_upright(tmp_path, orientation, suffix):
    viewer = ImageOps.exif_transpose(Image.open(turned_photo(tmp_path / "v.png", orientation)))
    path = tmp_path / f"a.{suffix}"
    Image.open(tmp_path / "v.png").save(path, exif=Image.open(tmp_path / "v.png").getexif())
    pixels, size = read_image(path)
    assert size == viewer.size == read_header(path)[:2]
    assert white_box(pixels) == white_box(np.asarray(viewer))
    assert read_image(path, 20)[0].shape[1::-1] == (size[0] // 5, size[1] // 5)


def test_a_heic_is_turned_once():
    # `turned_photo` with orientation 6, which it holds as phones do: in `irot`, and in EXIF too.
    pixels, size = read_image(path := Path(__file__).with_name("turned.heic"))
    assert size == (50, 100) == read_header(path)[:2]
    assert white_box(pixels) == [10, 10, 40, 30]


def test_photos_of_every_kind_are_in_a_dataset(tmp_path):
    for suffix in ("avif", "jp2", "j2k"):
        picture(tmp_path / f"{suffix}.{suffix}", (50, 100))
    views = {"save_all": True, "append_images": [Image.new("RGB", (50, 100))]}
    picture(tmp_path / "mpo.mpo", (50, 100), **views)
    write(tmp_path / "heic.HEIC", Path(__file__).with_name("turned.heic").read_bytes())
    for file in list(tmp_path.iterdir()):
        write(file.with_suffix(".txt"), "0 0.5 0.5 0.2 0.2")
    table = read_dataset(tmp_path).splits["train"]
    assert table.xywh.round().tolist() == [[20, 40, 10, 20]] * 5
    assert all(read_image(file)[0].std() > 20 for file in table.files)


@pytest.mark.filterwarnings("ignore:Image size", "ignore:Corrupt EXIF")
@pytest.mark.parametrize("suffix", ["tif", "jp2", "avif", "heic"])
def test_damage_anywhere_in_a_file_gives_a_message_or_an_image(tmp_path, suffix):
    heic, rng = Path(__file__).with_name("turned.heic"), np.random.default_rng(0)
    whole = (heic if suffix == "heic" else picture(tmp_path / f"a.{suffix}", (16, 8))).read_bytes()
    for place in range(0, len(whole) - 20, 7):
        with pytest.raises(ImageError):
            read_image(write(tmp_path / "cut", whole[:place]))
        with suppress(ImageError):
            changed = whole[:place] + rng.bytes(1) + whole[place + 1 :]
            assert read_image(write(tmp_path / "changed", changed))[0].shape[2] == 3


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
    for stem in ("whole", "longer", "cut"):
        write(tmp_path / f"{stem}.txt", "0 0.5 0.5 0.2 0.2")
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
