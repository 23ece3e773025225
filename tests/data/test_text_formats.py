"""KITTI, DOTA, VisDrone and MOT."""

import pytest

from detcli.data.formats import READERS
from detcli.data.read import read_dataset
from detcli.data.tree import Tree
from detcli.errors import UserError
from tests.samples import boxes_of, kinds, picture, write

BOX = (10, 10, 30, 40)
KITTI = "{} 0.00 0 -1.57 10 10 30.0 40 1.5 1.6 3.9 0.4 1.4 69.4 -1.56\n"
DOTA = "20 10 30 20.0 20 40 10 20 {}\n"


def table_of(folder, format):
    dataset = read_dataset(folder)
    assert (dataset.format, kinds(dataset)) == (format, set())
    return dataset.splits["train"]


def test_kitti(tmp_path):
    for folder in ("training/image_2", "training/image_3", "testing/image_2"):
        picture(tmp_path / folder / "0.png")
    scored = KITTI.format("stop sign").replace("\n", " 0.9\r\n").replace(".", ",")
    rows = KITTI.format("Car") + scored + KITTI.format("DontCare")
    write(tmp_path / "training/label_2/0.txt", rows)
    write(tmp_path / "training/calib/0.txt", "P0: " + "7.0e+02 " * 12)
    dataset = read_dataset(tmp_path)
    assert (dataset.format, list(dataset.splits)) == ("kitti", ["train"])
    table = dataset.splits["train"]
    assert boxes_of(table) == [("0.png", "Car", *BOX), ("0.png", "stop sign", *BOX)]
    assert table.files[0].endswith("training/image_2/0.png")
    assert table.region_xywh.tolist() == [[10, 10, 20, 30]]


def test_kitti_image_sets(tmp_path):
    for name in "01":
        picture(tmp_path / f"training/image_2/{name}.png")
        write(tmp_path / f"training/label_2/{name}.txt", KITTI.format("Car"))
    for split, names in {"train": "0", "val": "1", "trainval": "0\n1", "test": "0\n1"}.items():
        write(tmp_path / f"ImageSets/{split}.txt", names)
    splits = read_dataset(tmp_path).splits
    assert {s: list(t.names) for s, t in splits.items()} == {"train": ["0.png"], "val": ["1.png"]}


@pytest.mark.parametrize("header", ["", "imagesource:GoogleEarth\r\ngsd:null\r\n"])
@pytest.mark.parametrize("described", [False, True])
def test_dota(tmp_path, header, described):
    picture(tmp_path / "images/a.png"), picture(tmp_path / "images/b.png")
    labels = ("ship 0", "ship", "ship 1", "ship 2", "small vehicle 0", "7 0")
    write(tmp_path / "labels/a.txt", header + "".join(map(DOTA.format, labels)))
    write(tmp_path / "labels/b.txt", header)
    if described:
        write(tmp_path / "data.yaml", "train: images\nnames: [ship]")
    table = table_of(tmp_path, "dota")
    names = ["ship"] * 4 + ["small vehicle", "7"]
    assert (len(table), boxes_of(table)) == (2, [("a.png", name, *BOX) for name in names])
    assert table.difficult.tolist() == [False, False, True, True, False, False]


def test_visdrone(tmp_path):
    picture(tmp_path / "images/a.jpg")
    rows = "1,2,3,4,0,0,0,0\n10,10,20,30,1,4,0,1,\n10,10,20,30,0,1,0,0\n5,6,7,8,0,11,0,0\n"
    write(tmp_path / "annotations/a.txt", rows)
    table = table_of(tmp_path, "visdrone")
    assert boxes_of(table) == [("a.jpg", "car", *BOX), ("a.jpg", "pedestrian", *BOX)]
    assert table.difficult.tolist() == [False, True]
    assert table.region_xywh.tolist() == [[1, 2, 3, 4], [5, 6, 7, 8]]
    assert table.category_ids[table.label[0]] == 4


def sequence(folder, rows, names=("000001.jpg",)):
    for name in names:
        picture(folder / "img1" / name)
    return write(folder / "gt/gt.txt", "\n".join(rows))


@pytest.mark.parametrize(("name", "regions"), [("MOT17-02-SDP", 4), ("MOT20-01", 5)])
def test_mot_distractors_are_ignored_and_other_classes_are_background(tmp_path, name, regions):
    rows = [f"1,{n},10,10,20,30,0,{n},0.5" for n in range(1, 13)]
    sequence(tmp_path / name, ["1,0,10,10,20,30,1,1,1", *rows], ["000001.jpg", "000002.jpg"])
    write(tmp_path / name / "det/det.txt", "1,-1,10,10,20,30,1,-1,-1,-1")
    table = read_dataset(tmp_path).splits["train"]
    assert boxes_of(table) == [(f"{name}/000001.jpg", "pedestrian", *BOX)] * 2
    assert table.difficult.tolist() == [False, True]
    assert (len(table), len(table.region_xywh)) == (2, regions)


@pytest.mark.parametrize("ending", ["", ",1", ",1,-1,-1,-1", ",1,-4.1,-7.3,0", ",1,3,2,0"])
def test_mot15_has_one_class(tmp_path, ending):
    file = sequence(tmp_path, ["1,1,10,10,20,30" + ending])
    assert [row[1:] for row in boxes_of(file)] == [("pedestrian", *BOX)]


@pytest.mark.parametrize("pattern", ["frame_00000{}.PNG", "IMG_431{}.jpg"])
def test_mot_from_cvat(tmp_path, pattern):
    rows = ["1,1,10,10,20,30,1,2,1", "2,1,10,10,20,30,0,1,1"]
    sequence(tmp_path / "s", rows, map(pattern.format, "01"))
    write(tmp_path / "s/gt/labels.txt", "cat\ndog\n")
    table = table_of(tmp_path, "mot")
    names = [f"s/{pattern.format(n)}" for n in "01"]
    assert boxes_of(table) == [(names[0], "dog", *BOX), (names[1], "cat", *BOX)]
    assert table.difficult.tolist() == [False, True]


def test_mot_seqinfo_and_repeated_videos(tmp_path):
    for name in ("MOT17-02-DPM", "MOT17-02-SDP"):
        sequence(tmp_path / name, ["1,1,20,20,40,60,1,1,1", "2,1,2,2,4,6,1,1,1"])
        picture(tmp_path / name / "small/000001.jpg")
        write(tmp_path / name / "seqinfo.ini", "[Sequence]\nimDir=small\nimWidth=200\nimHeight=100")
    dataset = read_dataset(tmp_path)
    table = dataset.splits["train"]
    assert table.files.tolist() == [f"{tmp_path}/MOT17-02-DPM/small/000001.jpg", ""]
    assert boxes_of(table)[0][2:] == BOX
    assert kinds(dataset) == {"repeated sequences", "resized images", "missing images"}


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("a.txt", KITTI.format("Car") + "Car 0 0 0 10 10", "a class name and 14 numbers"),
        ("a.txt", DOTA.format("ship 0") + "10 10 30 40 ship", "a DOTA row is"),
        ("a.txt", "1,1,9,9,1,4,0,0\n1,1,9,9,1,12,0,0", "the category is 12"),
        ("a.txt", "1,1,9,9,1,4,0,0\n1,1,9,9,1", "category is missing"),
        ("gt/gt.txt", "1,1,1,1,9,9,1,1,1\n1,1,1,1,9,9,1,0,1", "the class is 0.* labels.txt"),
        ("gt/gt.txt", "1;1;1;1;9;9;1;1;1\n1;1;1.338;1;9;9;1;1;1", "could be 1338"),
        ("gt/gt.txt", "1,1,1,1,9,9,1,1,1\n1,1,1,nan,9,9,1,1,1", "y is 'nan'"),
    ],
)
def test_a_bad_row_is_named(tmp_path, file, text, message):
    picture(tmp_path / "a.jpg")
    write(tmp_path / file, text)
    with pytest.raises(UserError, match=f"line 2: .*{message}"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("name", ["a", "gt"])
@pytest.mark.parametrize("row", ["0" + " 0.1 0.2" * 7, "1 0 0 1 0 1 1 0 1", "0 0.5 0.5 0.2 0.2 1"])
def test_yolo_rows_stay_yolo(tmp_path, name, row):
    picture(tmp_path / f"images/{name}.jpg")
    write(tmp_path / f"labels/{name}.txt", row)
    assert [reader.NAME for reader in READERS if reader.find(Tree(tmp_path))] == ["yolo"]
