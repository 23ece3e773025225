import json

import pytest

from detcli.data.checks import check_labels
from detcli.data.read import read_dataset
from detcli.errors import UserError
from tests.samples import boxes_of, coco_json, kinds, picture, voc_xml, write

CAT = ("cat", 10, 10, 30, 40)


@pytest.mark.parametrize("size", [(100, 50), (0, 0), ("", ""), None])
def test_voc_size_decimals_parts_and_stale_file_name(tmp_path, size):
    picture(tmp_path / "JPEGImages/a.JPG")
    picture(tmp_path / "other/stale.jpg", (20, 20))
    head = "<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part>"
    xml = voc_xml([("cat", 48.5, "10,5", 60, 40, head)], "stale.jpg", size)
    write(tmp_path / "Annotations/a.xml", xml)
    assert boxes_of(tmp_path) == [("a.JPG", "cat", 48.5, 10.5, 60, 40)]
    assert read_dataset(tmp_path).splits["train"].sizes.tolist() == [[100, 50]]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_xml_is_read_in_the_encoding_that_it_declares(tmp_path, encoding):
    picture(tmp_path / "a.jpg")
    head = f'<?xml version="1.0" encoding="{encoding.removesuffix("-sig")}"?>\r\n'
    write(tmp_path / "a.XML", (head + voc_xml([("café", *CAT[1:])])).encode(encoding))
    assert read_dataset(tmp_path).classes == ["café"]


def test_voc_image_sets(tmp_path):
    for name in "abcd":
        picture(tmp_path / f"JPEGImages/{name}.jpg")
        write(tmp_path / f"Annotations/{name}.xml", voc_xml([(*CAT, "<difficult>1</difficult>")]))
    lists = {"train": "a", "val": "b", "test": "c", "trainval": "a\nb", "cat_train": "d -1"}
    for name, text in lists.items():
        write(tmp_path / f"ImageSets/Main/{name}.txt", text)
    found = read_dataset(tmp_path)
    names = {split: table.names.tolist() for split, table in found.splits.items()}
    assert names == {"train": ["a.jpg"], "val": ["b.jpg"], "test": ["c.jpg"]}
    assert found.splits["val"].difficult.all()
    assert kinds(found) == {"labels in no split"}


def test_swapped_and_empty_boxes_are_reported_once_per_kind(tmp_path):
    picture(tmp_path / "a.jpg")
    objects = [("cat", 30, 40, 10, 10), ("cat", 5, 5, 5, 9), ("cat", 7, 7, 7, 7)]
    write(tmp_path / "a.xml", voc_xml(objects))
    found = read_dataset(tmp_path)
    check_labels(found)
    assert boxes_of(tmp_path)[0] == ("a.jpg", *CAT)
    assert found.splits["train"].visible.tolist() == [True, False, False]
    lines = [line.partition(":")[0] for line in found.problems.summary()]
    assert lines == ["swapped corners (1)", "empty boxes (2)"]


def test_xml_entities_are_refused(tmp_path):
    secret = write(tmp_path / "secret", "hidden")
    doctype = f'<!DOCTYPE annotation [<!ENTITY e SYSTEM "file://{secret}">]>'
    write(tmp_path / "a.xml", doctype + voc_xml([("&e;", *CAT[1:])]))
    with pytest.raises(UserError, match="entities"):
        read_dataset(tmp_path)


def test_coco_with_a_byte_order_mark_back_slashes_and_other_case(tmp_path):
    picture(tmp_path / "images/day/1.JPG")
    picture(tmp_path / "images/night/1.JPG")
    document = coco_json([(1, 1, (10, 10, 20, 30))])
    document["images"][0]["file_name"] = "C:\\shots\\night\\1.jpg"
    file = write(tmp_path / "annotations/labels.json", "\ufeff" + json.dumps(document))
    for path in (tmp_path, file):
        assert read_dataset(path).splits["train"].files[0].endswith("night/1.JPG")


def test_accents_as_macos_stores_them_and_flags_as_floats(tmp_path):
    picture(tmp_path / "cafe\u0301.jpg")
    document = coco_json([(1.0, 1.0, (1, 1, 5, 5), {"iscrowd": 1.0})])
    document["images"][0]["file_name"] = "caf\u00e9.jpg"
    found = read_dataset(write(tmp_path / "a.json", document))
    assert not found.problems and found.splits["train"].crowd.all()


def test_splits_match_classes_by_name_and_keep_their_own_ids(tmp_path):
    box = (10, 10, 20, 30)
    write(tmp_path / "train/_annotations.coco.json", coco_json([(1, 1, box)], 1, ["cat", "dog"]))
    write(tmp_path / "valid/_annotations.coco.json", coco_json([(1, 1, box)], 1, ["dog"]))
    files = [picture(tmp_path / split / "1.jpg").as_posix() for split in ("train", "valid")]
    found = read_dataset(tmp_path)
    assert [table.files[0] for table in found.splits.values()] == files
    assert boxes_of(tmp_path, "val")[0][1] == "dog"
    assert found.splits["val"].category_ids[1] == 1 != found.splits["val"].category_ids[0]


def test_a_missing_image_does_not_borrow_another_splits(tmp_path):
    for split in ("train", "val"):
        write(tmp_path / split / "labels.json", coco_json([(1, 1, (1, 1, 5, 5))]))
    picture(tmp_path / "val/1.jpg")
    found = read_dataset(tmp_path)
    assert found.splits["train"].files.tolist() == [""]
    assert kinds(found) == {"missing images"}


def test_an_unused_parent_category_leaves_the_name_to_the_real_one(tmp_path):
    file = write(tmp_path / "a.json", coco_json([(1, 2, (1, 1, 5, 5))], 1, ["fish", "fish"]))
    assert read_dataset(file).classes == ["fish (1)", "fish"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda d: d["annotations"][0].update(image_id=9), "image_id 9"),
        (lambda d: d["annotations"][0].update(category_id=0), "category_id 0"),
        (lambda d: d["annotations"][0].update(bbox=[1, 2, 3]), r"annotations\[0\].bbox"),
        (lambda d: d["annotations"][0].update(bbox=[1, 2, 3, float("nan")]), "NaN"),
        (lambda d: d["images"].append(d["images"][0]), "image id 1 is repeated"),
        (lambda d: d.pop("categories"), "categories"),
    ],
)
def test_coco_errors_name_their_cause(tmp_path, change, cause):
    change(document := coco_json([(1, 1, (1, 1, 5, 5))]))
    with pytest.raises(UserError, match=cause):
        read_dataset(write(tmp_path / "a.json", document))


def test_a_broken_split_is_an_error_and_not_an_absent_split(tmp_path):
    document = json.dumps(coco_json([(1, 1, (1, 1, 5, 5))]))
    write(tmp_path / "train.json", document)
    write(tmp_path / "val.json", document.encode("utf-16"))
    with pytest.raises(UserError, match=r"val\.json.*UTF-8"):
        read_dataset(tmp_path)


def test_labels_follow_an_image_that_was_resized(tmp_path):
    picture(tmp_path / "1.jpg", (50, 25))
    write(tmp_path / "a.json", coco_json([(1, 1, (10, 10, 20, 30))]))
    assert boxes_of(tmp_path) == [("1.jpg", "cat", 5, 5, 15, 20)]
    assert kinds(read_dataset(tmp_path)) == {"resized images"}
