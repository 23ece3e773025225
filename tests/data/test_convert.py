import shutil
import zipfile

import numpy as np
import pytest
from pycocotools.coco import COCO
from torchvision.datasets import VOCDetection

import detcli
from detcli.data.read import read_dataset
from detcli.errors import UserError
from tests.samples import boxes_of, coco_json, picture, write

NAMES = ["no", "010", "a b", "<i>&", "鳥", "=1+1", "a: b", "unused"]


def random_dataset(root, seed):
    rng = np.random.default_rng(seed)
    classes = rng.permutation(NAMES).tolist()
    for split in ("train", "val", "test")[: rng.integers(1, 4)]:
        count, size = int(rng.integers(1, 5)), rng.integers(40, 90, 2).tolist()
        boxes = [
            (int(rng.integers(count)) + 1, int(rng.integers(7)) + 1, rng.uniform(0, 20, 4).tolist())
            for _ in range(rng.integers(1, 9))
        ]
        document = coco_json(boxes, count, classes, size)
        for image in document["images"]:
            image["file_name"] = f"{split} {image['id']}.jpg"
            picture(root / split / image["file_name"], size)
        write(root / split / "_annotations.coco.json", document)
    return root


@pytest.mark.parametrize("to", ["coco", "yolo", "voc"])
@pytest.mark.parametrize("seed", range(6))
def test_any_table_survives_writing_and_reading(tmp_path, to, seed):
    before = read_dataset(random_dataset(tmp_path / "in", seed))
    detcli.convert_data(tmp_path / "in", to, tmp_path / "out")
    after = read_dataset(tmp_path / "out")
    assert (after.format, after.classes, after.problems) == (to, before.classes, [])
    assert list(after.splits) == list(before.splits)
    for old, new in zip(before.splits.values(), after.splits.values()):
        assert boxes_of(new) == boxes_of(old)
        assert (new.names.tolist(), new.sizes.tolist()) == (old.names.tolist(), old.sizes.tolist())


@pytest.fixture
def crowded(tmp_path):
    picture(tmp_path / "in/1.jpg")
    boxes = [(1, 1, (1, 1, 5, 5), {"area": 7}), (1, 1, (2, 2, 9, 9), {"iscrowd": 1})]
    return write(tmp_path / "in/a.json", coco_json(boxes))


def test_what_a_format_cannot_hold_is_said(tmp_path, crowded):
    said = {
        to: " ".join(detcli.convert_data(crowded, to, tmp_path / to))
        for to in ("coco", "yolo", "voc")
    }
    assert said["coco"] == ""
    assert "1 crowd boxes are left out" in said["yolo"]
    assert "1 crowd boxes are marked difficult" in said["voc"]
    assert "1 stored areas" in said["voc"]


def test_other_tools_open_what_is_written(tmp_path, crowded):
    detcli.convert_data(crowded, "coco", tmp_path / "coco")
    rows = COCO(tmp_path / "coco/annotations/instances_train.json").anns.values()
    assert [(row["area"], row["iscrowd"]) for row in rows] == [(7, 0), (81, 1)]
    detcli.convert_data(crowded, "voc", tmp_path / "VOCdevkit/VOC2012")
    image, target = VOCDetection(tmp_path, image_set="train")[0]
    assert image.size == (100, 50)
    first = target["annotation"]["object"][0]
    assert first["bndbox"] == {"xmin": "1", "ymin": "1", "xmax": "6", "ymax": "6"}


def test_images_of_one_name_stay_apart_and_inside_the_folder(tmp_path):
    document = coco_json([(n, 1, (n, 1, 5, 5)) for n in (1, 2, 3)], 3)
    for image, name in zip(document["images"], ("a/1.jpg", "b/1.jpg", "../in/a/1.png")):
        image["file_name"] = name
        picture(tmp_path / "in" / name)
    detcli.convert_data(write(tmp_path / "in/a.json", document).parent, "yolo", tmp_path / "out")
    found = [(row[0], row[2]) for row in boxes_of(tmp_path / "out")]
    assert found == [("1.jpg", 1), ("1_2.jpg", 2), ("1_3.png", 3)]


def test_a_folder_in_use_is_left_alone(tmp_path, crowded):
    kept = write(tmp_path / "out/mine.txt", "mine")
    with pytest.raises(UserError, match="in use"):
        detcli.convert_data(crowded, "coco", kept.parent)
    assert list(kept.parent.iterdir()) == [kept]


def test_a_zip_reads_as_its_folder(tmp_path):
    root = random_dataset(tmp_path / "in", 0)
    write(root / "__MACOSX/train/._annotations.coco.json", b"\0\5junk")
    assert boxes_of(shutil.make_archive(tmp_path / "a", "zip", tmp_path, "in")) == boxes_of(root)


@pytest.mark.parametrize("name", ["../out.txt", "/out.txt", "a\\..\\..\\out.txt", "C:/out.txt"])
def test_a_zip_cannot_write_outside_its_folder(tmp_path, name):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(name, "x")
    with pytest.raises(UserError, match="outside"):
        read_dataset(tmp_path / "a.zip")


def test_limits_on_zips_and_nesting(tmp_path, monkeypatch):
    monkeypatch.setattr("detcli.limits.ZIP_RATIO_FROM", 1000)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.txt", bytes(10**6))
    aliases = "a: &a [1]\n" + "".join(f"b{n}: *a\n" for n in range(30))
    cases = {
        tmp_path / "a.zip": "200 times",
        write(tmp_path / "deep" / "/".join("a" * 40) / "a.txt", "").parents[40]: "32 folders",
        write(tmp_path / "a.json", '{"info":' + "[" * 10**6): "nested too deeply",
        write(tmp_path / "a.xml", "<annotation>" + "<a>" * 10**5): "depth",
        write(tmp_path / "y/a.yaml", "names: " + "[" * 10**3): "32 levels",
        write(tmp_path / "y/b.yaml", aliases): "20 aliases",
        write(tmp_path / "y/c.yaml", bytes(17 << 20)): "16 MB",
    }
    for path, cause in cases.items():
        with pytest.raises(UserError, match=cause):
            read_dataset(path)


CLEAN = {
    "a.txt": "0 0.5 0.5 0.2 0.4\n1 0.1 0.2 0.3 0.2 0.2 0.8\n",
    "data.yaml": "names: {0: cat, 1: dog}\ntrain: .\nnc: 2\n",
    "a.xml": "<annotation><size><width>100</width><height>50</height></size><object><name>c</name>"
    "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>30</xmax><ymax>40</ymax></bndbox></object></annotation>",
    "cvat.xml": '<annotations><image name="a.jpg" width="100" height="50"><box label="c" xtl="1" '
    'ytl="2" xbr="9" ybr="9" rotation="3"/><polygon label="c" points="1,1;5,5;9,1"/>'
    "</image></annotations>",
    "coco.json": '{"images":[{"id":1,"file_name":"a.jpg","width":100,"height":50}],'
    '"categories":[{"id":1,"name":"c"}],'
    '"annotations":[{"image_id":1,"category_id":1,"bbox":[1,2,30,40],"area":5}]}',
    "a.json": '{"shapes":[{"label":"c","points":[[1,2],[30,40]],"shape_type":"circle"}],'
    '"imagePath":"a.jpg","imageWidth":100,"imageHeight":50}',
    "studio.json": '[{"data":{"image":"a.jpg"},"annotations":[{"result":[{"type":"rectanglelabels",'
    '"value":{"x":1,"y":2,"width":30,"height":40,"rotation":5,"rectanglelabels":["c"]}}]}]}]',
    "boxes.csv": "ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\na,c,0.1,0.3,0.2,0.8,0\n",
}
JUNK = [
    b"",
    b"-",
    b"0",
    b"9" * 30,
    b"e99",
    b"nan",
    b"null",
    b'"',
    b",",
    b"\n",
    b"\0",
    b"\xff",
    b"[",
    b"{",
    b"<",
]


@pytest.mark.parametrize("name", CLEAN)
def test_a_mangled_file_gives_a_table_or_a_clean_error(tmp_path, name):
    picture(tmp_path / "a.jpg")
    if name == "data.yaml":
        write(tmp_path / "a.txt", CLEAN["a.txt"])
    rng, clean, outcomes = np.random.default_rng(0), CLEAN[name].encode(), set()
    for _ in range(250):
        at, cut = rng.integers(len(clean)), rng.choice([0, 1, 1, 3, 20])
        write(tmp_path / name, clean[:at] + JUNK[rng.integers(len(JUNK))] + clean[at + cut :])
        try:
            table = detcli.check_data(tmp_path).dataset.splits["train"]
        except UserError:
            outcomes.add("error")
        else:
            outcomes.add("table")
            assert np.isfinite(table.xywh).all() and (table.xywh[:, 2:] >= 0).all()
            assert (table.label < len(table.classes)).all()
    assert outcomes == {"table", "error"}
