import csv
import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import detcli
from detcli.data.read import read_dataset
from detcli.data.review import doubt
from detcli.files import write_json
from detcli.inference.journal import Entry, as_table
from detcli.inference.predictor import Predictor
from tests.models import hub_models
from tests.samples import write

LABELS = Path("out/annotations/instances_train.json")


@pytest.fixture
def command(smoke_run, tiny_data):
    shutil.copytree(tiny_data / "train", "images")
    return ("label", "images", "--model", smoke_run.folder, "--out", "out")


def test_labels_are_the_predictions_and_train_takes_them(cli, command, smoke_run):
    assert cli(*command).status == 0
    found, table = (
        detcli.load(smoke_run.folder).predict("images"),
        read_dataset("out").splits["train"],
    )
    assert np.allclose(table.clipped, np.concatenate([p.boxes for p in found]), atol=0.02)
    assert [table.classes[n] for n in table.label] == [name for p in found for name in p.labels]
    assert str(smoke_run.folder.parent) not in LABELS.read_text()
    assert cli("data", "check", "out", "--json").json["format"] == "coco"
    assert "model-labelled" in cli("train", "smoke", "--data", "out", "--epochs", 1).err
    rows = list(csv.DictReader(Path("out/review.csv").read_text().splitlines()))
    doubts = [float(row["doubt"]) for row in rows]
    assert doubts == sorted(doubts, reverse=True) and Path("out", rows[0]["image"]).is_file()


def test_label_studios_tasks_hold_the_same_boxes(cli, command):
    cli(*command)
    tasks = json.loads(Path("out/label-studio.json").read_text())
    accepted = [{"data": task["data"], "annotations": task["predictions"]} for task in tasks]
    theirs = read_dataset(write(Path("studio/export.json"), accepted), "out/images").splits["train"]
    assert np.allclose(theirs.xywh, read_dataset("out").splits["train"].xywh, atol=1e-6)


def test_it_resumes_and_ends_as_an_unbroken_run(cli, command, monkeypatch):
    cli(*command[:-1], "whole")
    stream, asked = Predictor.stream, []

    def breaking(self, files, *arguments):
        asked.append(len(files))
        for number, prediction in enumerate(stream(self, files, *arguments)):
            if (number, len(asked)) == (5, 1):
                raise KeyboardInterrupt
            yield prediction

    monkeypatch.setattr(Predictor, "stream", breaking)
    assert cli(*command).status == 1 and not LABELS.exists()
    with open("out/.labelling.jsonl", "a") as journal:
        journal.write('\n["a line cut sh')
    assert "5 of 12" in cli(*command).err and asked == [12, 7]
    resumed, whole = (read_dataset(name).splits["train"] for name in ("out", "whole"))
    assert np.allclose(resumed.xywh, whole.xywh, atol=0.5)
    assert cli(*command, "--score", 1).status == 0 and asked == [12, 7]
    assert json.loads(LABELS.read_text())["annotations"] == []


def test_nothing_of_the_users_is_written_over(cli, command):
    assert "is in use" in cli(*command[:-1], write(Path("mine/a.txt"), "a").parent).err
    write(Path("images/bad.jpg"), "?")
    done = cli(*command)
    assert (done.status, len(read_dataset("out").splits["train"])) == (2, 12)
    assert "bad.jpg" in done.err and "another model" in cli(*command, "--size", 64).err
    LABELS.write_text(edited := LABELS.read_text().replace("star", "sun"))
    cli(*command)
    assert LABELS.read_text() == edited
    LABELS.write_text(edited[:-9])
    assert LABELS.name in cli(*command).err and LABELS.read_text() == edited[:-9]


@pytest.fixture
def second(command, tiny_data):
    """The command for five other photos, with the names of the first batch's."""
    Path("more").mkdir()
    for file, name in zip(sorted((tiny_data / "val").iterdir()), sorted(Path("images").iterdir())):
        shutil.copy(file, Path("more", name.name))
    return ("label", "more", *command[2:])


@pytest.fixture
def asked(monkeypatch):
    """How many images the model is given, each time."""
    stream, counts = Predictor.stream, []

    def counting(self, files, *arguments):
        counts.append(len(files))
        return stream(self, files, *arguments)

    monkeypatch.setattr(Predictor, "stream", counting)
    return counts


def contents():
    """Each listed image's bytes and annotations, by name."""
    document = json.loads(LABELS.read_text())
    assert len({box["id"] for box in document["annotations"]}) == len(document["annotations"])
    return {
        image["file_name"]: (
            Path("out/images/train", image["file_name"]).read_bytes(),
            [box for box in document["annotations"] if box["image_id"] == image["id"]],
        )
        for image in document["images"]
    }


def holds(now, before):
    return all(now[name] == before[name] for name in before)


def test_a_second_batch_of_the_same_names_is_added(cli, command, second, asked):
    cli(*command)
    first = contents()
    Path("images").rename("moved")
    Path("more").rename("images")  # the same paths too, as from a camera's card
    assert cli(*command).status == 0
    both = contents()
    assert len(both) == len(read_dataset("out").splits["train"]) == 17 and holds(both, first)
    assert {both[name][0] for name in both.keys() - first.keys()} == {
        file.read_bytes() for file in Path("images").iterdir()
    }
    assert len(Path("out/review.csv").read_text().splitlines()) == 18
    assert len(json.loads(Path("out/label-studio.json").read_text())) == 17
    assert cli("label", "images", "moved", *command[2:]).status == 0
    assert contents() == both and asked == [12, 5]


def test_every_edit_stays(cli, command, second):
    cli(*command)
    document = json.loads(LABELS.read_text())
    gone, moved = document["images"].pop(), document["annotations"][0]
    moved |= {"bbox": [1, 2, 3, 4], "attributes": {"seen": True}}
    document["annotations"] = [b for b in document["annotations"] if b["image_id"] != gone["id"]]
    document["categories"][0]["name"] = "renamed"
    write(LABELS, document | {"notes": "mine"})
    write(Path("out/review.csv"), "checked up to row 7")
    edited = contents()
    assert cli(*second).status == 0 and len(contents()) == 16 and holds(contents(), edited)
    now = json.loads(LABELS.read_text())
    assert (now["categories"], now["notes"]) == (document["categories"], "mine")
    assert Path("out/review-earlier.csv").read_text() == "checked up to row 7"
    cli(*command, "--score", 1)
    left = {name: boxes for name, (_, boxes) in contents().items() if name in edited and boxes}
    assert [moved in boxes for boxes in left.values()] == [True] and len(contents()) == 16


def test_a_copied_model_goes_on_and_another_labels_only_new_images(
    cli, command, second, smoke_run, asked, tmp_path
):
    cli(*command)
    copy = shutil.copy(smoke_run.folder / "best.safetensors", "copy.safetensors")
    assert cli(*command[:3], copy, *command[4:], "--score", 0.6).status == 0 and asked == [12, 12]
    first = contents()
    hub_models.save("owlvit", tmp_path)
    other = ("--model", tmp_path, "--text", "mug, star", "--out", "out")
    classes = read_dataset("out").classes
    assert "new classes: mug." in cli(*second[:2], *other).err
    assert read_dataset("out").classes == [*classes, "mug"]
    assert len(contents()) == 17 and holds(contents(), first)


def test_a_folder_of_version_0_3_goes_on(cli, command, second):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(next(Path("images").iterdir())).save("images/turned.jpg", exif=exif)
    cli(*command)
    first, review = contents(), Path("out/review.csv").read_text().splitlines()
    Path("out/.labelled.json").unlink()
    digest = hashlib.blake2b(LABELS.read_bytes(), digest_size=8).hexdigest()
    write(Path("out/.labelling.json"), {"model": "0" * 16, "floor": 0.05, "written": [digest]})
    assert cli(*second).status == cli(*command).status == 0
    assert len(contents()) == 18 and holds(contents(), first)
    assert set(review) < set(Path("out/review.csv").read_text().splitlines())
    cli(*command, "--score", 1)
    assert not any(contents()[name][1] for name in first)


def test_a_stop_before_the_labels_are_written_changes_no_name(cli, command, second, monkeypatch):
    for batch in (command, second):
        cli(*batch[:-1], "whole")

    def stopping(path, document, own):
        if path.name == LABELS.name:
            raise KeyboardInterrupt
        write_json(path, document, own=own)

    cli(*command)
    with monkeypatch.context() as patch:
        patch.setattr("detcli.data.model_labelled.write_json", stopping)
        assert cli(*second).status == 1
    cli(*second)
    names = {file.name for file in Path("whole/images/train").iterdir()}
    assert contents().keys() == names == {file.name for file in Path("out/images/train").iterdir()}
    LABELS.unlink()
    assert cli(*second).status == cli(*command).status == 0 and contents().keys() == names


def test_phrases_become_classes_and_stay_text(cli, command, tmp_path):
    hub_models.save("owlvit", tmp_path)
    done = cli(*command[:2], "--model", tmp_path, "--text", "=a<b>, red mug", "--out", "images/out")
    assert done.status == 0 and read_dataset("images/out").classes == ["=a<b>", "red mug"]
    assert "=a&lt;b&gt;" in Path("images/out/label-studio.xml").read_text()


def test_a_round_picks_new_photos_and_takes_their_corrections(cli, command, tiny_data, asked):
    shutil.copytree(tiny_data / "val", "images/val")
    known = ("--data", tiny_data / "annotations/instances_train.json")
    assert "Picked 3 of 17" in cli(*command, "--pick", 3, *known).err
    first = contents()
    tasks = json.loads(Path("out/label-studio.json").read_text())
    tasks[0]["annotations"] = tasks[0]["predictions"]
    joined = cli("join", write(Path("export.json"), tasks), "--into", "out")
    assert "1 checked images, and 2 model-labelled" in joined.out
    assert f"--from {command[3]}/best.safetensors --data " in joined.out
    assert "Picked 2 of 17" in cli(*command, "--pick", 9, *known).err and asked == [3, 2]
    assert sorted(contents()) == sorted(file.name for file in (tiny_data / "val").iterdir())
    assert len(json.loads(Path("out/label-studio.json").read_text())) == 4
    assert "No image is left" in cli(*command, "--pick", 1, *known).err
    cli("label", "images/val", *command[2:], "--score", 1)
    assert [name for name, (_, boxes) in contents().items() if boxes] == [min(first)]


def test_doubt_is_highest_at_the_threshold():
    images = [[0.9], [0.4], [0.9, 0.3], []]
    entries = [Entry(b"a", (0, 0), (9, 9), [(0, 0, 1, 1, s, 0) for s in own]) for own in images]
    assert doubt(*as_table(entries, ["a"]), 0.4) == pytest.approx([0, 1, 0.5, 1])
