import pytest

import detcli
from detcli.data.read import read_dataset
from tests.samples import picture, voc_xml, write

SHAPE = {"label": "cat", "points": [[1, 1], [9, 9]]}
FILES = {  # the ending, a file with a box, and an empty one
    "yolo": ("txt", "0 0.5 0.5 0.2 0.4", ""),
    "voc": ("xml", voc_xml([("cat", 1, 1, 9, 9)], ""), voc_xml([], "")),
    "labelme": ("json", {"shapes": [SHAPE]}, {"shapes": []}),
}


def folder(root, marks, kind="yolo"):
    """In `marks`, `x` is an image with a box, `0` has an empty label file, and `.` has none."""
    ending, *contents = FILES[kind]
    for number, mark in enumerate(marks):
        picture(root / f"img{number}.jpg", (16, 16))
        if mark != ".":
            write(root / f"img{number}.{ending}", contents[mark == "0"])
    return root


def counts(root, **options):
    """Images, background images and unlabelled ones."""
    found = read_dataset(root, **options)
    table = found.splits["train"]
    return len(table), table.background, found.unlabelled["train"]


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize(
    ("marks", "expected"),
    [
        ("x.", (2, 1, 0)),
        ("xx.xx0x.x.", (10, 4, 0)),
        ("x00000", (6, 5, 0)),
        ("xx0...", (3, 1, 3)),
        ("x.x.x.", (3, 0, 3)),
        ("xxx.xxxxxxxx.....", (12, 1, 5)),
    ],
)
def test_a_few_images_without_a_label_file_are_background(tmp_path, kind, marks, expected):
    assert counts(folder(tmp_path, marks, kind)) == expected


@pytest.mark.parametrize("kind", FILES)
def test_a_folder_without_labels_is_background_only_by_its_name(tmp_path, kind):
    folder(tmp_path / "day", "xx", kind)
    for name in ("night/a.jpg", "backgrounds/b.jpg", "backgrounds/c.jpg", "day/bg_1.jpg"):
        picture(tmp_path / name)
    assert counts(tmp_path) == (5, 3, 1)


def test_the_rule_can_be_overruled(tmp_path):
    assert counts(folder(tmp_path / "a", "x..."), missing_labels="background") == (4, 3, 0)
    assert counts(folder(tmp_path / "b", "xxx0."), missing_labels="skip") == (4, 1, 1)


def test_a_list_says_background_unless_it_has_no_labels_at_all(tmp_path):
    folder(tmp_path, "x.....")
    write(tmp_path / "train.txt", "".join(f"img{n}.jpg\n" for n in range(4)))
    write(tmp_path / "test.txt", "img4.jpg\nimg5.jpg")
    found = detcli.check_data(tmp_path).to_json()
    assert list(found["splits"]) == ["train"]
    assert (found["splits"]["train"]["background"], found["unlabelled"]) == (3, 2)


def test_a_stray_image_does_not_change_the_ids(tmp_path):
    picture(tmp_path / "logo.jpg")
    picture(tmp_path / "images/7.jpg")
    write(tmp_path / "images/7.xml", FILES["voc"][1])
    assert read_dataset(tmp_path).splits["train"].ids.tolist() == [7]


@pytest.mark.parametrize("holder", ["task", "job"])
def test_frames_that_a_cvat_task_stepped_over(tmp_path, holder):
    for frame in range(10):
        picture(tmp_path / f"images/frame_{frame:06d}.png", (16, 16))
    meta = (
        "<start_frame>1</start_frame><stop_frame>6</stop_frame><frame_filter>step=2</frame_filter>"
    )
    track = '<track label="cat"><box frame="3" xtl="1" ytl="1" xbr="9" ybr="9"/></track>'
    xml = f"<annotations><meta><{holder}>{meta}</{holder}></meta>{track}</annotations>"
    for path in (write(tmp_path / "annotations.xml", xml), tmp_path):
        assert counts(path) == (3, 2, 7)
    assert [name[11] for name in sorted(read_dataset(tmp_path).splits["train"].names)] == list(
        "135"
    )


def test_label_studio_tasks(tmp_path):
    value = {"x": 1, "y": 1, "width": 9, "height": 9, "rectanglelabels": ["cat"]}
    done = {"result": [{"type": "rectanglelabels", "value": value}]}
    annotations = ([done], [{"result": []}], [], [{"result": [], "was_cancelled": True}])
    tasks = [
        {"data": {"image": f"img{n}.jpg"}, "annotations": a} for n, a in enumerate(annotations)
    ]
    write(folder(tmp_path, "....") / "export.json", tasks)
    assert counts(tmp_path) == (2, 1, 2)


def test_label_studio_json_min_takes_a_tasks_newest_annotation(tmp_path):
    region = {"x": 1, "y": 1, "width": 9, "height": 9, "original_width": 100, "original_height": 50}
    entries = [
        {"id": 1, "image": "img0.jpg", "annotation_id": number}
        | {"label": [region | {"rectanglelabels": [name]}]}
        for number, name in ((2, "new"), (1, "old"))
    ]
    write(folder(tmp_path, ".") / "export.json", entries)
    assert read_dataset(tmp_path).classes == ["new"]
