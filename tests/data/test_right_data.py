"""No image changes split, is dropped or is swapped for another by a guess."""

import shutil

import pytest
from PIL import Image

from detcli.data.read import read_dataset
from detcli.errors import UserError
from tests.samples import boxes_of, coco_json, kinds, picture, voc_xml, write

ROW, BOX = "0 0.5 0.5 0.2 0.4\n", ("cat", 40, 15, 60, 35)


def yolo(folder, *stems):
    for stem in stems:
        picture(folder / f"images/{stem}.jpg")
        write(folder / f"labels/{stem}.txt", ROW)


def coco(*numbers):
    document = coco_json([(n, 1, (40, 15, 20, 20)) for n in numbers], max(numbers))
    return document | {"images": [i for i in document["images"] if i["id"] in numbers]}


def label(root, kind, stem, image):
    """The label file `stem` for the image that it calls `image`."""
    shapes = [{"label": "cat", "points": [[40, 15], [60, 35]]}]
    if kind == "yolo":
        write(root / "classes.txt", "cat")
        write(root / f"labels/{stem}.txt", ROW)
    elif kind == "voc":
        write(root / f"Annotations/{stem}.xml", voc_xml([BOX], image))
    else:
        write(root / f"labels/{stem}.json", {"shapes": shapes, "imagePath": image})


def files(root, path=""):
    splits = read_dataset(root / path).splits.items()
    return {s: sorted(f.removeprefix(f"{root}/") for f in table.files) for s, table in splits}


@pytest.mark.parametrize("val", ["../b/images", "{}/b/images", "../b/val.txt", "other.txt"])
def test_a_path_that_exists_is_another_dataset(tmp_path, val):
    yolo(tmp_path / "a", "1")
    yolo(tmp_path / "b", "1")
    write(tmp_path / "b/val.txt", "./images/1.jpg")
    write(tmp_path / "a/other.txt", "../b/images/1.jpg")
    write(tmp_path / "a/data.yaml", f"names: [cat]\nval: {val.format(tmp_path)}\ntrain: images")
    assert files(tmp_path, "a") == {"train": ["a/images/1.jpg"], "val": ["b/images/1.jpg"]}
    assert boxes_of(tmp_path / "a", "val") == [("1.jpg", *BOX)]


def test_a_path_that_is_gone_does_not_shrink_to_another_splits_folder(tmp_path):
    yolo(tmp_path, "1")
    write(tmp_path / "data.yaml", "names: [cat]\nval: ../b/images\ntrain: images")
    found = read_dataset(tmp_path)
    assert list(found.splits) == ["train"] and kinds(found) == {"absent splits"}


def test_roboflows_paths_stay_in_its_own_folder(tmp_path):
    yolo(tmp_path / "train", "stranger")
    yolo(tmp_path / "set/train", "1")
    write(
        tmp_path / "set/data.yaml", "names: [cat]\ntrain: ../train/images\nroboflow: {version: 1}"
    )
    assert files(tmp_path, "set") == {"train": ["set/train/images/1.jpg"]}


@pytest.mark.parametrize(
    "folders",
    [
        {"test_tubes": "train", "beakers": "train"},
        {"test_tubes": "train", "training_wheels": "train", "eval_board": "train", "val": "val"},
        {"blood_test": "train", "valid_tickets": "train", "TestTubes": "train"},
        {"train2017": "train", "val2017": "val", "test-dev2017": "test"},
        {"obj_train_data": "train", "obj_Validation_data": "val", "testImages": "test"},
        {"VisDrone2019-DET-val": "val"},
        {"VisDrone2019-DET-train": "train", "VisDrone2019-DET-test-dev": "test"},
        {"train_cats": "train", "test_cats": "test", "val_night": "val"},
        {"train_val": "train", "pets_test": "test"},
        {"valid/test_tubes": "val", "train/eval_board": "train"},
    ],
)
def test_which_folders_are_splits(tmp_path, folders):
    for folder in folders:
        yolo(tmp_path / folder, "a")
    found = {f: split for split, own in files(tmp_path).items() for f in own}
    assert found == {f"{folder}/images/a.jpg": split for folder, split in folders.items()}


def test_a_name_like_a_splits_is_named_beside_real_splits(tmp_path):
    for folder in ("train", "val", "test_night"):
        yolo(tmp_path / folder, "a")
    assert f"{tmp_path}/test_night" in [problem.file for problem in read_dataset(tmp_path).problems]


@pytest.mark.parametrize("whole", ["all.json", "annotations.json", "instances_trainval.json"])
@pytest.mark.parametrize("train", [(), (1,), (1, 2)])
@pytest.mark.parametrize("images", ["shared", "copied", "absent"])
def test_a_file_of_all_labels_gives_what_the_splits_lack(tmp_path, whole, train, images):
    write(tmp_path / whole, coco(1, 2, 3))
    write(tmp_path / "val.json", coco(3))
    if train:
        write(tmp_path / "train.json", coco(*train))
    for n in () if images == "absent" else (1, 2, 3):
        picture(tmp_path / f"images/{n}.jpg")
    if images == "copied":
        write(tmp_path / "val/3.jpg", (tmp_path / "images/3.jpg").read_bytes())
    splits = read_dataset(tmp_path).splits
    assert {s: sorted(t.ids) for s, t in splits.items()} == {"train": [1, 2], "val": [3]}


def test_one_coco_file_follows_the_folders_of_its_images(tmp_path):
    write(tmp_path / "annotations.json", coco(1, 2))
    picture(tmp_path / "train/1.jpg")
    picture(tmp_path / "val/2.jpg")
    assert files(tmp_path) == {"train": ["train/1.jpg"], "val": ["val/2.jpg"]}
    assert files(tmp_path, "annotations.json") == {"train": ["train/1.jpg", "val/2.jpg"]}


def test_a_table_of_all_labels_and_two_versions_of_one(tmp_path):
    header, row = "ImageID,LabelName,XMin,XMax,YMin,YMax\n", "{},cat,.1,.3,.2,.8\n".format
    picture(tmp_path / "train/a.jpg")
    picture(tmp_path / "val/b.jpg")
    write(tmp_path / "all.csv", header + row("a") + row("b"))
    write(tmp_path / "val.csv", header + row("b"))
    assert files(tmp_path) == {"train": ["train/a.jpg"], "val": ["val/b.jpg"]}
    shutil.copy(tmp_path / "all.csv", tmp_path / "all_v2.csv")
    with pytest.raises(UserError, match="label the same images"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(("path", "end"), [("", "\r\n"), ("cfg/obj.data", "\r")])
def test_darknets_data_file_names_the_lists(tmp_path, path, end):
    yolo(tmp_path / "cfg", "a", "b")
    write(tmp_path / "cfg/first.list", "data/images/a.jpg")
    write(tmp_path / "cfg/test.txt", "data/images/b.jpg")
    write(tmp_path / "cfg/kinds.txt", "cat")
    write(tmp_path / "cfg/coco.names", "person")
    lines = ("train  = data/first.list", "#valid = x", "valid = data/test.txt", "eval=coco")
    write(tmp_path / "cfg/obj.data", end.join([*lines, "names = data/kinds.txt"]))
    assert files(tmp_path, path) == {"train": ["cfg/images/a.jpg"], "val": ["cfg/images/b.jpg"]}
    assert read_dataset(tmp_path / path).classes == ["cat"]


@pytest.mark.parametrize("kind", ["coco", "yolo", "voc", "labelme"])
@pytest.mark.parametrize(
    ("ending", "masks"),
    [("jpg", "masks"), ("jpg", "gt"), ("jpg", "images"), ("png", "masks"), ("png", "depth")],
)
def test_a_mask_does_not_stand_in_for_a_missing_image(tmp_path, kind, ending, masks):
    picture(tmp_path / f"images/1.{ending}")
    document = coco(1, 2)
    for n, image in enumerate(document["images"], 1):
        picture(tmp_path / f"{masks}/{n}.png")
        image["file_name"] = f"{n}.{ending}"
        if kind != "coco":
            label(tmp_path, kind, n, image["file_name"])
    if kind == "coco":
        write(tmp_path / "labels.json", document)
    assert list(filter(None, files(tmp_path)["train"])) == [f"images/1.{ending}"]
    assert kinds(read_dataset(tmp_path)) & {"missing images", "labels without an image"}


def test_a_namesake_of_a_missing_image_is_not_background(tmp_path):
    for name in ("a.jpg", "b.png"):
        picture(tmp_path / "images" / name)
        label(tmp_path, "voc", name[0], f"{name[0]}.jpg")
    assert files(tmp_path) == {"train": ["", "images/a.jpg"]}


def test_images_that_were_all_converted_are_found(tmp_path):
    write(tmp_path / "labels.json", coco(1, 2))
    for name in ("images/1.png", "images/2.png", "masks/1.png", "masks/2.png", "logo.jpg"):
        picture(tmp_path / name)
    assert files(tmp_path) == {"train": ["images/1.png", "images/2.png"]}


@pytest.mark.parametrize("kind", ["yolo", "voc"])
def test_photos_of_masks_are_no_masks(tmp_path, kind):
    picture(tmp_path / "masks/a.png")
    write(
        tmp_path / f"masks/a.{'txt' if kind == 'yolo' else 'xml'}",
        ROW if kind == "yolo" else voc_xml([BOX], "old.jpg"),
    )
    assert files(tmp_path) == {"train": ["masks/a.png"]}


@pytest.mark.parametrize("kind", ["voc", "labelme"])
def test_a_stale_name_does_not_borrow_a_labelled_image(tmp_path, kind):
    picture(tmp_path / "images/a.jpg")
    label(tmp_path, kind, "a", "a.jpg")
    label(tmp_path, kind, "b", "a.jpg")
    assert files(tmp_path) == {"train": ["", "images/a.jpg"]}


@pytest.mark.parametrize("kind", ["yolo", "voc", "labelme"])
@pytest.mark.parametrize(
    ("image", "stem"),
    [
        ("a b.jpg", "a%20b"),
        ("a%20b.jpg", "a b"),
        ("猫.jpg", "%E7%8C%AB"),
        ("a.jpg", "a.jpg"),
        ("a b.JPG", "a%20b.jpg"),
        ("100%.jpg", "100%"),
    ],
)
def test_label_names_find_their_image(tmp_path, kind, image, stem):
    picture(tmp_path / "images" / image)
    label(tmp_path, kind, stem, "stale.jpg")
    assert boxes_of(tmp_path) == [(image, *BOX)]
    assert not read_dataset(tmp_path).problems


def test_full_names_keep_two_images_of_one_stem_apart(tmp_path):
    for name, row in (("a.jpg", ROW), ("a.png", ROW * 2)):
        picture(tmp_path / "images" / name)
        write(tmp_path / f"labels/{name}.txt", row)
    assert [row[0] for row in boxes_of(tmp_path)] == ["a.jpg", "a.png", "a.png"]


@pytest.mark.parametrize("kind", ["yolo", "voc"])
def test_files_that_are_passed_over_are_named(tmp_path, kind):
    page = Image.new("RGB", (100, 50))
    write(tmp_path / "images/b.CR2", b"raw")
    page.save(tmp_path / "images/a.tif", save_all=True, append_images=[page])
    label(tmp_path, kind, "a", "a.tif")
    found = {p.kind: p.file for p in read_dataset(tmp_path).problems}
    assert found == {
        "further pages": f"{tmp_path}/images/a.tif",
        "images of an unknown kind": f"{tmp_path}/images/b.CR2",
    }


def test_a_whole_folder_of_labels_without_images_is_named(tmp_path):
    yolo(tmp_path / "train", "a")
    lost = write(tmp_path / "val/labels/b.txt", ROW)
    assert str(lost) in [problem.file for problem in read_dataset(tmp_path).problems]


@pytest.mark.parametrize(
    ("name", "text", "sample"),
    [
        ("annotations.json", {"items": [{"rect": [1, 2, 3, 4]}]}, "keys 'items', 'rect'"),
        ("a.xml", "<page><zone/></page>", "tags page, zone"),
        ("a.txt", "dog: left", "'dog: left'"),
        ("a.txt", "1 20 30 40 50", "'1 20 30 40 50'"),
    ],
)
def test_an_unknown_layout_is_described_with_a_table_that_would_do(tmp_path, name, text, sample):
    picture(tmp_path / "a.jpg")
    write(tmp_path / name, text)
    with pytest.raises(UserError, match=rf"(?s)1 \.jpg.*{sample}") as error:
        read_dataset(tmp_path)
    (tmp_path / name).unlink()
    write(tmp_path / "boxes.csv", "\n".join(str(error.value).splitlines()[-2:]))
    picture(tmp_path / "photo1.jpg", (400, 400))
    assert boxes_of(tmp_path) == [("photo1.jpg", "dog", 48, 240, 195, 371)]
