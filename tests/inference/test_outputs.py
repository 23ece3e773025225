import io
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import detcli
from detcli.data.read import read_dataset
from detcli.errors import UserError
from detcli.metrics.thresholds import Front
from tests.inference.scenes import csv_rows, film, patch_model, scene, walk
from tests.samples import boxes_of

PETS = scene((0, 10, 10, 250), (0, 50, 40, 200), (1, 100, 60, 128))


def photo(name, pixels=PETS, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(name, **options)
    return name


def test_a_folder_ends_with_counts_of_the_wanted_classes(cli, patches):
    photo("in/a.png"), photo("in/b.png", scene((0, 5, 5), (2, 50, 5)))
    table = [line.split() for line in cli("predict", "in").out.splitlines()]
    assert table[-3:] == [["cat", "3", "2"], ["dog", "1", "1"], ["eel", "1", "1"]]
    found = cli("predict", "in", "--classes", "Eel, dog", "--json").json
    assert [[d["label"] for d in entry["detections"]] for entry in found] == [["dog"], ["eel"]]


def test_a_class_name_may_hold_a_comma():
    model = patch_model(["nut, hex", "nut", "bolt"])
    assert model.predict(PETS, classes="bolt,nut, hex").counts() == {"nut, hex": 2}
    assert model.predict(PETS, classes="nut,bolt").counts() == {"nut": 1}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--classes dgo", "Did you mean 'dog'"),
        ("--classes ,", "names no class"),
        ("--save crop", "Did you mean 'crops'"),
        ("--save drawn --no-draw", "not both"),
        ("--score 0.5 --recall 0.9", "only one of"),
        ("--recall 90", "such as 0.9"),
        ("--precision 0.9", "holds none"),
        ("--track", "--track has no effect"),
        ("--every 2", "--every has no effect"),
        ("--line 0,0,9,9", "--line has no effect"),
        ("--line 0,0,9", "X1,Y1,X2,Y2"),
        ("--line 5,5,5,5", "two different points"),
        ("--line 0,0,nan,9", "two different points"),
        ("--line 0.5,0,0.5,1", "in pixels"),
        ("--zone 0,0,9,9", "three or more corners"),
        ("--zone 0,0,5,5,9,9", "around an area"),
    ],
)
def test_a_mistaken_option_is_named_before_anything_is_written(cli, patches, options, cause):
    failed = cli("predict", photo("a.png"), *options.split())
    assert failed.status == 2 and cause in failed.err and not Path("runs").exists()


def test_crops_and_rows_keep_names_as_text(cli, monkeypatch):
    model = patch_model(["../猫", "=1+1", "CON"])
    monkeypatch.setattr("detcli.api.predicting.load", lambda *arguments, **options: model)
    photo("a/1.png"), photo("b/1.png", scene((0, 5, 5), (2, 50, 5)))
    cli("predict", "a", "b", "--save", "crops,csv", "--out", "o")
    assert sorted(file.as_posix() for file in Path("o").rglob("*.png")) == [
        "o/crops/=1+1/1-3.png",
        "o/crops/_CON/1_2-2.png",
        "o/crops/_猫/1-1.png",
        "o/crops/_猫/1-2.png",
        "o/crops/_猫/1_2-1.png",
    ]
    assert np.array_equal(Image.open("o/crops/_猫/1-2.png"), PETS[40:60, 50:70])
    rows = csv_rows("o/detections.csv")
    assert [row["label"] for row in rows] == ["../猫", "../猫", "'=1+1", "../猫", "CON"]
    assert list(rows[2].values())[6:] == ["0.5", "100.0", "60.0", "120.0", "80.0"]


@pytest.mark.parametrize("kind", ["yolo", "coco"])
def test_a_saved_dataset_reads_back_as_the_predictions(cli, patches, kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo("in/a/1.png"), photo("in/b/1.png", np.rot90(scene((1, 5, 6))), exif=exif)
    photo("in/empty.png", scene((2, 0, 0)))
    photo("in/scan.tif", scene(), save_all=True, append_images=[Image.fromarray(scene((0, 1, 2)))])
    film("clip.mkv", walk(4), codec="ffv1")
    options = ("--classes", "cat,dog", "--every", 3, "--save", f"drawn,{kind}", "--out", "o")
    assert cli("predict", "in", "clip.mkv", *options).status == 0
    dataset = read_dataset(f"o/{kind}")
    assert dataset.classes == ["cat", "dog"] and len(dataset.splits["train"]) == 7
    assert {problem.kind for problem in dataset.problems} <= {"model-labelled"}
    assert sorted(boxes_of(f"o/{kind}")) == [
        ("1.png", "cat", 10, 10, 30, 30),
        ("1.png", "cat", 50, 40, 70, 60),
        ("1.png", "dog", 100, 60, 120, 80),
        ("1_2.png", "dog", 5, 6, 25, 26),
        ("clip-frame-000000.jpg", "cat", 0, 30, 20, 50),
        ("clip-frame-000003.jpg", "cat", 12, 30, 32, 50),
        ("scan-page-1.png", "cat", 1, 2, 21, 22),
    ]
    assert np.array_equal(Image.open(f"o/{kind}/images/train/1.png"), PETS)  # not the drawn one
    assert not list(Path("o").glob(".partial*"))


def test_a_saved_dataset_trains(smoke_run, tiny_data):
    done = detcli.predict(tiny_data / "val", smoke_run.folder, save=["yolo", "coco"])
    for kind in ("yolo", "coco"):
        run = detcli.train("smoke", data=done.folder / kind, epochs=1, size=64)
        assert run.score.per_class.keys() == set(detcli.load(smoke_run.folder).classes)


def test_a_prediction_is_filtered_counted_and_turned_into_rows(patches):
    (found,) = patches.predict(photo("a.png"))
    assert (len(found), found.counts()) == (3, {"cat": 2, "dog": 1})
    assert found.filter("cat", score=0.9).boxes.tolist() == [[10, 10, 30, 30]]
    assert found.select(found.boxes[:, 0] > 60).rows() == [
        {"file": "a.png", "label": "dog", "score": 0.5, "x1": 100, "y1": 60, "x2": 120, "y2": 80}
    ]
    assert found.filter(["eel"]).rows() == []
    assert patches.predict(PETS, {"cat": 0.9}).counts() == {"cat": 1, "dog": 1}


def test_a_prediction_is_drawn_saved_and_shown(patches):
    film("a.mkv", [scene(), PETS], codec="ffv1", pix_fmt="bgr0")
    found = patches.predict([photo("a.png"), PETS, Path("a.png").read_bytes(), "a.mkv"])
    drawn = found[0].draw()
    assert (drawn[79, 100:120] != PETS[79, 100:120]).any(1).all()
    assert all(np.array_equal(found[n].draw(), drawn) for n in (1, 2, 4))
    for name in ("b.png", "b.png", "b.csv", "b.csv"):
        found[0].save(name)
    assert np.array_equal(Image.open("b.png"), drawn) and len(csv_rows("b.csv")) == 3
    with pytest.raises(UserError, match="no earlier output"):
        found[0].save("a.png")
    assert Image.open(io.BytesIO(found[0]._repr_jpeg_())).size == (160, 96)
    page = patch_model(["<b>", "dog", "eel"]).predict([PETS] * 9)._repr_html_()
    assert page.count("<img") == 8 and "1 more" in page and "<b>" not in page


def test_bytes_and_open_files_are_read_as_the_file_is(patches):
    exif = Image.Exif()
    exif[0x0112] = 6
    content = Path(photo("a.jpg", np.rot90(PETS), exif=exif)).read_bytes()
    expected = patches.predict("a.jpg")[0].to_json() | {"file": None}
    for given in (content, bytearray(content), io.BytesIO(content), iter([content])):
        assert [found.to_json() for found in patches.predict(given)] == [expected]
    assert len(expected["detections"]) == 3
    for broken in (b"", content[:400]):
        with pytest.raises(UserError, match=r"^The image's bytes"):
            patches.predict(broken)


def test_threads_take_turns_at_a_runtime_that_keeps_its_input(patches):
    find = patches.detector.detect

    class OneBuffer:
        def detect(self, images, min_score):
            self.images = images
            time.sleep(0.001)
            return find(self.images, min_score)

    patches.detector = OneBuffer()
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(patches.predict, walk(30)))
    assert [one.boxes[0, 0] for (one,) in found] == list(range(0, 120, 4))


def test_a_target_that_cannot_be_reached_is_said(cli, patches):
    fronts = {"cat": Front(10, [(0.9, 4, 0), (0.6, 9, 3)]), "dog": Front(4, [(0.7, 2, 1)])}
    patches.fronts = lambda: fronts
    done = cli("predict", photo("a.png"), "--recall", 0.9, "--json")
    assert [found["label"] for found in done.json[0]["detections"]] == ["cat", "cat"]
    assert "cat: score 0.6, precision 0.750, recall 0.900 of 10 objects" in done.err
    assert "dog: recall 0.9 cannot be reached. The nearest is used: score 0.7" in done.err
    assert "eel: recall 0.9 cannot be reached" in done.err
