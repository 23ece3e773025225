"""Corrections on their way back into a label folder, from each kind of export."""

import json
import os
from pathlib import Path

import pytest

import detcli
from detcli.data.model_labelled import ModelLabelled
from detcli.data.read import read_dataset
from detcli.errors import UserError
from detcli.inference.journal import Entry, as_table
from tests.samples import boxes_of, coco_json, picture, write

LABELS = Path("out/annotations/instances_train.json")
SURE, DOUBTFUL, MOVED = (10.25, 10, 20, 20), (50, 5, 30, 30.5), (52, 5, 30, 30.5)
# A person leaves image 1 as it is, moves a box in 2, empties 3, and never opens 4 and 5.
EDITED = {1: [SURE, DOUBTFUL], 2: [SURE, MOVED], 3: []}
IN_CVAT = EDITED | {4: [SURE, DOUBTFUL], 5: []}


def label(score=0.5):
    """A model finds two cats in each of four photos, and nothing in the fifth."""
    files = [str(Path(f"photos/{n}.jpg").absolute()) for n in range(1, 6)]
    rows = [[(*SURE, 0.9, 0), (*DOUBTFUL, 0.6, 0)]] * 4 + [[]]
    dataset = ModelLabelled(Path("out").absolute())
    dataset.pending(files, score)
    entries = [Entry(os.fsencode(file), (0, 0), (100, 50), own) for file, own in zip(files, rows)]
    dataset.add(*as_table(entries, ["cat"]), score, score, "model")
    dataset.write_review()


@pytest.fixture(autouse=True)
def folder(scratch_folder):
    for number in range(1, 6):
        picture(Path(f"photos/{number}.jpg"))
    write(Path("out/.labelling.json"), {"model": "", "floor": 0})
    label()


def state():
    """By image: None while it is model-labelled, and else the sources of its boxes."""
    document = json.loads(LABELS.read_text())
    return [
        None
        if image["model_labelled"]
        else [box["source"] for box in document["annotations"] if box["image_id"] == image["id"]]
        for image in document["images"]
    ]


def label_studio(images, name="cat"):
    tasks = json.loads(Path("out/label-studio.json").read_text())
    for task in tasks:
        task["annotations"] = []
        if (boxes := images.get(int(task["data"]["image"][-5]))) is not None:
            values = [{"x": x, "y": 2 * y, "width": w, "height": 2 * h} for x, y, w, h in boxes]
            values = [value | {"rectanglelabels": [name]} for value in values]
            regions = [{"type": "rectanglelabels", "value": value} for value in values]
            task["annotations"] = [{"result": regions}]
    return write(Path("studio/export.json"), tasks)


def cvat_xml(images):
    box = '<box label="cat" xtl="{:.2f}" ytl="{:.2f}" xbr="{:.2f}" ybr="{:.2f}"/>'
    items = "".join(
        f'<image name="train/{number}.jpg" width="100" height="50">'
        + "".join(box.format(x, y, x + w, y + h) for x, y, w, h in boxes)
        + "</image>"
        for number, boxes in images.items()
    )
    return write(Path("cvat/annotations.xml"), f"<annotations>{items}</annotations>")


def coco(images, **fields):
    boxes = [(number, 1, box, fields) for number, own in images.items() for box in own]
    return write(Path("coco/instances_default.json"), coco_json(boxes, len(images)))


def test_label_studio_says_which_images_were_opened():
    done = detcli.join(label_studio(EDITED), "out")
    assert (done.corrected, done.confirmed, done.checked, done.model_labelled) == (2, 1, 3, 2)
    assert state() == [["model", "model"], ["model", "corrected"], [], None, None]
    assert ("2.jpg", "cat", 52, 5, 82, 35.5) in boxes_of("out")
    assert Path("out/review.csv").read_text().count(".jpg") == 2
    # The emptied image is background; the one in which the model found nothing is not.
    dataset = read_dataset("out")
    assert dataset.splits["train"].model_labelled.tolist() == [False, False, False, True]
    assert (dataset.splits["train"].background, dataset.unlabelled["train"]) == (1, 1)
    assert read_dataset("out", missing_labels="background").splits["train"].background == 2


@pytest.mark.parametrize(
    ("export", "emptied"),
    [
        (cvat_xml, []),
        (lambda images: coco(images, attributes={"occluded": False}), []),
        (coco, None),  # Label Studio's COCO lists a task that nobody opened without boxes too
    ],
)
def test_elsewhere_only_a_change_shows_it(export, emptied):
    detcli.join(export(IN_CVAT), "out")
    assert state() == [None, ["model", "corrected"], emptied, None, None]
    before = boxes_of("out")
    detcli.join(export(IN_CVAT), "out")
    assert boxes_of("out") == before
    detcli.join(export(IN_CVAT), "out", all_checked=True)
    assert state() == [["model"] * 2, ["model", "corrected"], [], ["model"] * 2, []]


def test_a_task_that_never_had_the_models_boxes_empties_nothing():
    detcli.join(cvat_xml({1: [MOVED], 2: [], 3: []}), "out")
    assert state() == [["corrected"], None, None, None, None]


def test_the_models_old_boxes_neither_undo_a_correction_nor_pass_for_one():
    detcli.join(label_studio({1: [MOVED]}), "out")
    label(score=0.7)
    assert detcli.join(cvat_xml(IN_CVAT | {2: [SURE, DOUBTFUL]}), "out").unsure == 4
    assert state() == [["corrected"], None, [], None, None]


def test_a_new_class_is_added_and_an_edit_is_not_lost():
    LABELS.write_text(edited := LABELS.read_text().replace("10.25", "11"))
    detcli.join(label_studio({1: [SURE]}, "dog"), "out")
    assert boxes_of("out")[0] == ("1.jpg", "dog", 10.25, 10, 30.25, 30)
    assert Path("out/annotations-earlier.bak").read_text() == edited


def test_an_export_of_other_images_changes_nothing():
    before = LABELS.read_bytes()
    with pytest.raises(UserError, match="none of its images"):
        detcli.join(cvat_xml({9: [SURE]}), "out")
    with pytest.raises(UserError, match="no dataset that"):
        detcli.join(cvat_xml(EDITED), "photos")
    assert LABELS.read_bytes() == before


def test_checked_labels_win_when_an_export_is_a_second_dataset():
    export = label_studio({2: [MOVED], 3: []})
    for paths in (["out", export], [export, "out"]):
        table = read_dataset(paths, "photos").splits["train"]
        assert sorted(table.names[table.model_labelled]) == ["1.jpg", "4.jpg"] and len(table) == 4
        assert [b for b in boxes_of(table) if b[0] in ("2.jpg", "3.jpg")] == [
            ("2.jpg", "cat", 52, 5, 82, 35.5)
        ]


def test_a_coco_copy_keeps_the_marks():
    detcli.join(label_studio(EDITED), "out")
    detcli.convert_data("out", to="coco", out="copy")
    assert read_dataset("copy").splits["train"].model_labelled.tolist() == [0, 0, 0, 1]
