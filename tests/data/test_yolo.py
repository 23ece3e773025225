import pytest

from detcli.data.checks import check_labels
from detcli.data.read import read_dataset
from detcli.errors import UserError
from tests.samples import boxes_of, kinds, picture, write

ROW, BOX = "0 0.5 0.5 0.2 0.4\n", ("a.jpg", "cat", 40, 15, 60, 35)


def dataset(root, rows=ROW, yaml="names: [cat, dog]\ntrain: images/train"):
    picture(root / "images/train/a.jpg")
    write(root / "labels/train/a.txt", rows)
    write(root / "data.yaml", yaml)
    return root


def test_box_rows_and_polygon_rows_mix(tmp_path):
    rows = ROW + "1 0.1 0.2 0.3 0.2 0.2 0.8\n"
    assert boxes_of(dataset(tmp_path, rows)) == [BOX, ("a.jpg", "dog", 10, 10, 30, 40)]


def test_keypoints_are_not_taken_for_a_polygon(tmp_path):
    yaml = "names: [cat]\ntrain: images/train\nkpt_shape: [2, 2]"
    assert boxes_of(dataset(tmp_path, "0 0.5 0.5 0.2 0.4 0.1 0.1 0.9 0.9", yaml)) == [BOX]


@pytest.mark.parametrize(
    "rows",
    [
        "\ufeff0 0.5 0.5 0.2 0.4",
        "\r\n0 0.5 0.5 0.2 0.4\r\n\r\n",
        "0\t0.5\t0.5\t0.2\t0.4\r",
        "0 0,5 0,5 0,2 0,4",
        "0,0.5,0.5,0.2,0.4",
        "0, 0.5, 0.5, 0.2, 0.4",
        "0;0,5;0,5;0,2;0,4",
        "0.0 5e-1 .5 0.2 0.4  # a cat",
    ],
)
def test_rows_as_people_save_them(tmp_path, rows):
    assert boxes_of(dataset(tmp_path, rows)) == [BOX]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (ROW + "10 10 50 10 50 40 10 40 plane 0", "line 2: .*DOTA"),
        (ROW + "2 0.5 0.5 0.2 0.4", "a.txt, line 2: .*class 2"),
        ("-1 0.5 0.5 0.2 0.4", "class -1"),
        ("0 50 25 20 20", "not pixels"),
        ("0 nan 0.5 0.2 0.4", "outside 0 to 1"),
        ("0 0.5 0.5 0.2", "4 values"),
        ("cat 0.5 0.5 0.2 0.4", "'cat', not a number"),
        (ROW.encode("utf-16"), "UTF-8"),
        ("", "no labels found"),
    ],
)
def test_bad_rows_name_their_cause(tmp_path, rows, cause):
    with pytest.raises(UserError, match=cause):
        read_dataset(dataset(tmp_path, rows))


def test_a_coordinate_just_outside_is_clipped_for_training(tmp_path):
    found = read_dataset(dataset(tmp_path, "0 0.5001 0.5 1.0006 0.4"))
    check_labels(found)
    assert found.splits["train"].clipped.tolist() == [[0, 15, 100, 35]]
    assert kinds(found) == {"boxes past the edge"}


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("a.jpg", "a.txt"),
        ("images/set/images/a.jpg", "images/set/labels/a.txt"),
        ("images/images_a.jpg", "labels/images_a.txt"),
        ("Images/a.JPG", "Labels/A.TXT"),
        ("photos/a.b.jpg", "boxes/a.b.txt"),
        ("test1.jpg", "test1.txt"),
    ],
)
def test_labels_are_found(tmp_path, image, label):
    picture(tmp_path / image)
    write(tmp_path / label, ROW)
    write(tmp_path / "classes.txt", "cat\n")
    assert [row[1:] for row in boxes_of(tmp_path)] == [BOX[1:]]


@pytest.mark.parametrize(
    "paths",
    [
        "train: /home/someone/pets/images/train",
        "train: C:\\data\\pets\\images\\train",
        "train: ../images/train",
        "path: ../datasets/pets\ntrain: images/train",
        "train: [images/train]\nval: ../valid/images\ntest:",
    ],
)
def test_paths_from_another_machine(tmp_path, paths):
    root = dataset(tmp_path, yaml=f"names: [cat]\n{paths}")
    assert boxes_of(root) == boxes_of(root / "data.yaml") == [BOX]
    assert list(read_dataset(root).splits) == ["train"]


def test_a_copy_reads_its_own_files_and_not_the_originals(tmp_path):
    dataset(tmp_path / "old", "1 0.5 0.5 0.2 0.4")
    yaml = f"names: [cat, dog]\ntrain: {tmp_path}/old/images/train"
    assert boxes_of(dataset(tmp_path / "new", yaml=yaml)) == [BOX]


def test_class_names_stay_text_in_index_order(tmp_path):
    names = ["no", "on", "null", "010", "1", *"abcdefg"]
    listed = f"names: [{', '.join(names)}]"
    mapped = "names:\n" + "".join(f"  {i}: {names[i]}\n" for i in sorted(range(12), key=str))
    for yaml in (listed, mapped):
        assert read_dataset(dataset(tmp_path, yaml=yaml)).classes == names


def test_images_without_objects_are_kept(tmp_path):
    dataset(tmp_path)
    picture(tmp_path / "images/train/absent.jpg")
    picture(tmp_path / "images/train/empty.jpg")
    write(tmp_path / "labels/train/empty.txt", "")
    found = read_dataset(tmp_path)
    assert len(found.splits["train"]) == 3
    assert kinds(found) == {"images without a label file"}


def test_an_image_does_not_borrow_a_namesakes_labels(tmp_path):
    dataset(tmp_path, yaml="names: [cat]\ntrain: images/train\nval: images/val")
    picture(tmp_path / "images/val/a.jpg")
    assert list(read_dataset(tmp_path).splits) == ["train"]


def test_many_files_are_read_in_processes_to_the_same_result(tmp_path, monkeypatch):
    monkeypatch.setattr("detcli.parallel.MANY", 1)
    write(dataset(tmp_path) / "images/train/b.jpg", "not an image")
    assert boxes_of(tmp_path) == [BOX]
    assert "corrupt images" in kinds(read_dataset(tmp_path))
    with pytest.raises(UserError, match="line 1"):
        read_dataset(dataset(tmp_path, "0 1"))


def test_darknet_lists_give_the_splits(tmp_path):
    for name, listing in (("a", "train"), ("b", "valid")):
        picture(tmp_path / f"obj/{name}.jpg")
        write(tmp_path / f"obj/{name}.txt", ROW)
        write(tmp_path / f"{listing}.txt", f"data\\obj\\{name}.jpg\r\n")
    write(tmp_path / "obj.names", "cat\r\n")
    assert boxes_of(tmp_path) == [BOX]
    assert boxes_of(tmp_path, "val") == [("b.jpg", *BOX[1:])]


def test_an_edit_is_seen_and_nothing_is_written_into_the_dataset(tmp_path):
    before = sorted(dataset(tmp_path).rglob("*"))
    assert boxes_of(tmp_path) == [BOX]
    write(tmp_path / "labels/train/a.txt", ROW.replace("0 ", "1 ", 1))
    assert boxes_of(tmp_path)[0][1] == "dog"
    assert sorted(tmp_path.rglob("*")) == before
