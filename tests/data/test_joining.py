import shutil

import pytest

import detcli
from detcli.data.read import read_dataset
from tests.samples import boxes_of, coco_json, kinds, picture, voc_xml, write


@pytest.fixture
def a(tmp_path):
    for split in ("train", "val"):
        picture(tmp_path / f"a/{split}/1.jpg")
        document = coco_json([(1, 2, (1, 1, 5, 5))], 1, ["cat", "couch"])
        write(tmp_path / f"a/{split}/labels.json", document)
    return tmp_path / "a"


@pytest.fixture
def b(tmp_path):
    picture(tmp_path / "b/1.jpg")
    write(tmp_path / "b/1.xml", voc_xml([("Sofa", 2, 2, 8, 8), ("dog", 3, 3, 9, 9)]))
    return tmp_path / "b"


def test_formats_join_by_class_name_with_distinct_ids(a, b):
    found = read_dataset([a, b])
    train, val = found.splits.values()
    assert (found.format, found.classes) == ("coco+voc", ["cat", "couch", "dog"])
    assert [row[1:3] for row in boxes_of(train)] == [("couch", 1), ("couch", 2), ("dog", 3)]
    assert train.category_ids == val.category_ids == [1, 2, 3]
    assert (train.ids.tolist(), len(val)) == ([1, 2], 1)
    assert found.unsplit == {f"{b}/1.jpg"}


def test_a_dataset_without_the_wanted_split_is_named(a, b):
    found = read_dataset([b, a], only=["val"])
    assert boxes_of(found.splits["val"]) == [("1.jpg", "Sofa", 1, 1, 6, 6)]
    assert [(p.kind, p.file) for p in found.problems] == [("datasets left out", str(b))]


def test_the_same_dataset_twice_is_read_once(a, tmp_path):
    copy = shutil.copytree(a, tmp_path / "copy")
    for again in (a, a / "train/labels.json", copy):
        found = read_dataset([a, again])
        assert {s: boxes_of(t) for s, t in found.splits.items()} == {
            s: boxes_of(a, s) for s in ("train", "val")
        }
        assert list(map(len, found.splits.values())) == [1, 1]


def test_a_second_labelling_of_an_image_adds_only_other_classes(a, b):
    shutil.copy(a / "train/1.jpg", b / "1.jpg")
    found = read_dataset([a, b])
    assert [row[1:3] for row in boxes_of(found.splits["train"])] == [("couch", 1), ("dog", 3)]
    assert len(found.splits["train"]) == 1 and kinds(found) == {"images in two datasets"}


def test_the_folder_of_images_serves_the_dataset_without_its_own(b, tmp_path):
    file = write(tmp_path / "c/labels.json", coco_json([(1, 1, (1, 1, 5, 5))]))
    photo = picture(tmp_path / "photos/1.jpg")
    table = read_dataset([b, file], photo.parent).splits["train"]
    assert table.files.tolist() == [f"{b}/1.jpg", str(photo)]


def test_several_datasets_convert_to_one(a, b, tmp_path):
    detcli.convert_data([a, b], "yolo", tmp_path / "out")
    assert [row[1:] for row in boxes_of(tmp_path / "out")] == [row[1:] for row in boxes_of([a, b])]
