import shutil

import numpy as np
from PIL import Image

from detcli.data.checks import check_labels
from detcli.data.read import read_dataset
from detcli.data.repeats import new_images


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
