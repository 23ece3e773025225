import re
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

import detcli
from detcli.data.images import ImageError, from_array, from_pillow, read_header, read_image
from detcli.errors import UserError
from tests.samples import write


def scene(bands=3, seed=0):
    """(48, 64, bands) uint8 that runs from black to white, with flat patches of both."""
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, bands), np.uint8)
    pixels = np.atleast_3d(cv2.resize(coarse, (64, 48)))
    pixels[:8, -8:], pixels[-8:, -8:] = 0, 255
    return pixels


def counts(bands=1, seed=0):
    return scene(bands, seed).astype(np.uint16) * 2 + 7300


def shown(pixels):
    return pixels[..., np.arange(3) % pixels.shape[2]].astype(int)


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("bands", [1, 2, 3, 4, 8])
@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [
        ("u1", 1, 0),
        ("u2", 8, 0),
        (">u2", 2, 7300),
        ("i2", 3, -400),
        ("f4", 0.01, 293),
        ("f8", 1, -9),
    ],
)
def test_any_tiff_gives_the_scene(tmp_path, dtype, gain, offset, bands, planar):
    raw = (scene(bands).astype(float) * gain + offset).astype(dtype)
    tifffile.imwrite(
        path := tmp_path / "a.tif",
        (raw.transpose(2, 0, 1) if planar else raw).squeeze(),
        photometric="minisblack",
        planarconfig=None if bands == 1 else "separate" if planar else "contig",
        compression="lzw",
    )
    pixels, size = read_image(path)
    assert size == (64, 48) == read_header(path)[:2]
    assert np.abs(pixels - shown(scene(bands))).max() <= 1
    assert np.array_equal(pixels, from_array(raw))


@pytest.mark.parametrize(
    ("suffix", "bands"),
    [*(("png", n) for n in (1, 3, 4)), *(("jp2", n) for n in (1, 3, 6)), ("j2k", 3), ("ppm", 3)],
)
def test_other_kinds_keep_sixteen_bits(tmp_path, suffix, bands):
    raw, path = counts(bands).squeeze(), tmp_path / f"a.{suffix}"
    if suffix in ("png", "ppm"):
        cv2.imwrite(str(path), raw if bands == 1 else raw[..., [2, 1, 0, 3][:bands]])
    else:
        path.write_bytes(imagecodecs.jpeg2k_encode(raw, level=0, codecformat=suffix))
    assert read_header(path)[:2] == (64, 48)
    assert np.abs(read_image(path)[0] - shown(scene(bands))).max() <= 1


def test_bands_saved_by_tifffile_without_options_are_one_image(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", counts(6))
    assert read_header(tmp_path / "a.tif").pages == 1
    assert np.abs(read_image(tmp_path / "a.tif")[0] - shown(scene(6))).max() <= 1


def test_a_tiff_whose_zero_is_white_is_inverted(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", counts()[..., 0], photometric="miniswhite")
    assert np.abs(read_image(tmp_path / "a.tif")[0] - (255 - shown(scene(1)))).max() <= 1


def test_eight_bits_saved_as_sixteen_are_unchanged():
    dim = scene() // 2
    assert np.array_equal(from_array(dim.astype(np.uint16) * 257), dim)


def test_dead_pixels_change_nothing_else():
    raw = counts()
    dead = np.zeros(raw.shape, bool)
    dead[3::9, 5::11] = True
    raw[dead] = np.random.default_rng(0).integers(0, 65536, dead.sum())
    assert np.abs(from_array(raw) - shown(scene(1)))[~dead[..., 0]].max() <= 1


@pytest.mark.parametrize("no_data", [0, 65535, -9999, np.nan, np.inf, -1.7e308])
def test_a_no_data_border_leaves_the_contrast(no_data):
    raw = counts().astype(float)
    raw[:, :40] = no_data
    inside = from_array(raw)[:, 40:, 0]
    assert np.ptp(inside) > 190
    assert np.corrcoef(inside.ravel(), raw[:, 40:].ravel())[0, 1] > 0.999


def test_a_declared_no_data_value_is_black(tmp_path):
    raw = counts()[..., 0]
    raw[:, :20] = 7555
    tifffile.imwrite(tmp_path / "a.tif", raw, extratags=[(42113, "s", 0, "7555")])
    assert not read_image(tmp_path / "a.tif")[0][:, :20].any()


def test_a_small_fire_stands_out_and_leaves_the_scene():
    raw = counts()
    raw[20:24, 20:24] = np.arange(30_000, 30_016).reshape(4, 4, 1)
    pixels = from_array(raw)[..., 0].astype(int)
    rest = pixels[raw[..., 0] < 30_000]
    assert np.ptp(rest) > 140
    assert pixels[20:24, 20:24].min() > rest.max() + 50


def test_small_objects_on_noise_keep_their_levels():
    raw = np.random.default_rng(0).normal(7300, 5, (200, 200))
    raw[10:14, 10:14] += 150
    raw[30:34, 30:34] += 300
    pixels = from_array(raw)[..., 0]
    assert pixels[50:].std() < 10
    assert pixels[50:].max() + 50 < pixels[11, 11] < pixels[31, 31] - 50


@pytest.mark.parametrize("seed", range(6))
def test_the_example_in_the_docs_is_the_rule(seed):
    page = (Path(__file__).parents[2] / "docs/images.md").read_text(encoding="utf-8")
    rng = np.random.default_rng(seed)
    raw = counts([1, 3, 5][seed % 3], seed) + rng.normal(0, seed**2, (48, 64, 1)).round()
    raw[:, : 3 * seed] = [0, np.nan][seed % 2]
    raw[20:24, 30:34] += 3000 * seed
    raw[5, 40] = 65535
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {"raw": raw})
    assert np.abs(names["rgb"].astype(int) - from_array(raw)).max() <= 1


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_infrared_stored_as_alpha_is_not_transparency(tmp_path, suffix):
    bands = scene(4)
    bands[:, :40] = 0  # no data
    Image.fromarray(bands).save(path := tmp_path / f"a.{suffix}")
    assert np.array_equal(read_image(path)[0], bands[..., :3])
    assert np.array_equal(from_pillow(Image.open(path)), bands[..., :3])


@pytest.mark.parametrize(("extra", "transparent"), [("unassalpha", True), ("unspecified", False)])
@pytest.mark.parametrize("gain", [1, 257])
def test_a_cut_out_is_on_white_unless_the_band_is_called_data(tmp_path, gain, extra, transparent):
    bands = scene(4)
    bands[..., 3] = 255 * (np.arange(64) < 20)
    raw = bands if gain == 1 else bands.astype(np.uint16) * gain
    tifffile.imwrite(tmp_path / "a.tif", raw, photometric="rgb", extrasamples=[extra])
    if transparent:
        bands[:, 20:] = 255
    assert np.array_equal(read_image(tmp_path / "a.tif")[0], bands[..., :3])


def test_a_png_of_one_opacity_is_faded():
    bands = scene(4)
    bands[..., 3] = 51
    assert np.abs(from_pillow(Image.fromarray(bands)) - (204 + bands[..., :3] / 5)).max() <= 1


def test_the_full_range_rule_is_that_of_older_checkpoints(tmp_path):
    cv2.imwrite(str(tmp_path / "grey.tif"), counts())
    cv2.imwrite(str(tmp_path / "rgb.png"), counts(3)[..., ::-1])
    Image.fromarray(bands := scene(4)).save(tmp_path / "four.tif")
    faded = 255 + (bands[..., :3] - 255.0) * bands[..., 3:] / 255
    for name, expected in (
        ("grey.tif", counts() / 257),
        ("rgb.png", counts(3) >> 8),
        ("four.tif", faded),
    ):
        assert np.abs(read_image(tmp_path / name, rule="full-range")[0] - expected).max() <= 0.51
    assert from_array(np.full((2, 2), 0.2), "full-range").tolist() == [[[51] * 3] * 2] * 2


@pytest.mark.parametrize("array", [np.zeros((3, 48, 64)), np.zeros(9), np.zeros((0, 9)), [["a"]]])
def test_an_array_that_is_no_image_is_refused(array):
    with pytest.raises(UserError, match=r"height, width, bands"):
        from_array(np.array(array))


@pytest.mark.parametrize("rule", ["stretch", "full-range"])
def test_pages_are_counted_without_overviews(tmp_path, rule):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as file:
        file.write(scene()[::4, ::4], subfiletype=1)
        file.write(scene())
        file.write(scene()[::2, ::2], subfiletype=1)
        file.write(scene(seed=1)[:30])
    assert (*read_header(path)[:2], read_header(path).pages) == (64, 48, 2)
    assert np.array_equal(read_image(path, rule=rule)[0], scene())
    assert np.array_equal(read_image(path, rule=rule, page=1)[0], scene(seed=1)[:30])
    with pytest.raises(ImageError, match="no page 3, only 2"):
        read_image(path, page=2)


@pytest.mark.parametrize("orientation", [1, 6])
def test_converting_keeps_every_bit(tmp_path, orientation):
    write(tmp_path / "in/a.txt", "0 0.5 0.5 0.2 0.2")
    tag = (274, "H", 1, orientation)
    tifffile.imwrite(source := tmp_path / "in/a.tif", counts(3), extratags=[tag])
    detcli.convert_data(tmp_path / "in", "coco", tmp_path / "out")
    (copy,) = tmp_path.glob("out/**/a.*")
    assert copy.read_bytes() == source.read_bytes()
    upright = np.rot90(shown(scene()), -(orientation == 6))
    assert np.abs(read_image(copy)[0] - upright).max() <= 1
