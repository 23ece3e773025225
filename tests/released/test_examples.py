"""Each fenced block in the user docs of version 0.3 runs as it was printed, or is listed here."""

import csv
import json
import re
import shlex
import shutil
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import typer

import detcli
from detcli import registry
from detcli.cli.main import app
from detcli.config import bundled_configs, load_config
from detcli.inference.card import read_card
from detcli.inference.video import Video
from detcli.sources import open_model

STORED = Path(__file__).parents[1] / "fixtures/released-0.3/examples.txt"
BLOCKS = dict(re.findall(r"(?ms)^(\S+\.md \d+)\n```\w*\n(.*?)^```$", STORED.read_text()))
CLASSES = ["circle", "square", "triangle", "star", "cross"]
# By block, how each of its lines starts, and why that is not run.
NOT_RUN = {
    "README.md 1": {
        "scripts/run train": "installs into .venv",
        "scripts/test": "installs into .venv, and runs these tests",
    },
    "docs/training.md 4": {
        "detcli train": "needs four devices; test_distributed.py trains on two processes",
        "detcli eval": "needs four devices; test_distributed.py scores on two processes",
    },
    "docs/training.md 5": {"torchrun --nnodes 2": "needs two machines"},
    "docs/training.md 6": {
        "#SBATCH": "needs Slurm",
        "first=$(scontrol": "needs Slurm",
        "srun torchrun": "needs Slurm and two machines",
    },
}
RUN = []


def example(name):
    """Give a test the text of a stored block, and a folder of stand-ins to run it in."""

    def decorate(test):
        RUN.append(name)
        test = pytest.mark.parametrize("block", [BLOCKS[name]], ids=[name])(test)
        return pytest.mark.usefixtures("users_folder")(test)

    return decorate


def lines(block):
    return block.replace("\\\n", "").splitlines()


@pytest.fixture
def shell(cli):
    """Run a block's commands, each of which must succeed. Returns what each printed."""

    def run(block):
        printed = []
        for line in lines(block):
            program, *arguments = shlex.split(line, comments=True)
            done = cli(*arguments)
            assert (program, done.status) == ("detcli", 0), f"{line}\n{done.err}"
            printed.append(done.err + done.out)
        return printed

    return run


def python(block, **names):
    """Run a block as a script. Returns its variables."""
    names["__name__"] = "__main__"
    exec(block, names)
    return names


def read_json(path):
    return json.loads(Path(path).read_text())


def card_of_run(folder):
    """The card of a run, once its folder is seen to hold what the docs list."""
    files = "config.yaml last.safetensors batch.jpg history.csv results.json report.html"
    assert [name for name in files.split() if not Path(folder, name).stat().st_size] == []
    assert 0 <= read_json(Path(folder, "metrics.json"))["ap"] <= 1
    return read_card(Path(folder, "best.safetensors"))


def is_png(path):
    return Path(path).read_bytes().startswith(b"\x89PNG")


def test_each_stored_block_is_run_or_listed():
    assert len(BLOCKS) == STORED.read_text().count("```") / 2
    assert sorted([*RUN, *NOT_RUN]) == sorted(BLOCKS)


@pytest.mark.parametrize("name", NOT_RUN)
def test_the_commands_that_are_not_run_still_parse(name):
    commands = typer.main.get_command(app).commands
    for line, start in zip(lines(BLOCKS[name]), NOT_RUN[name], strict=True):
        assert line.startswith(start)
        if found := re.search(r"(?:detcli|scripts/run) (\w+) (.*)", line):
            commands[found[1]].make_context(found[1], shlex.split(found[2], comments=True))


@example("README.md 2")
def test_from_a_dataset_to_an_onnx_file(block, shell):
    shutil.rmtree("runs")
    checked, _, *with_newest = shell(block)
    assert "my_dataset: coco, 5 classes" in checked
    assert card_of_run("runs/accurate-my_dataset").config.train.minutes == 10
    assert all("Model: runs/accurate-my_dataset" in text for text in with_newest)
    assert list(Path("runs/accurate-my_dataset/eval").glob("*.json"))
    saved = {file.name for file in Path("runs/predict").iterdir()}
    assert saved >= {"photo.jpg", "results.json", "clip.mp4", "clip.jsonl"}
    assert detcli.load("model.onnx").card.classes == CLASSES


@example("README.md 3")
def test_training_and_predicting_from_python(block):
    names = python(block)
    assert card_of_run(names["run"].folder).config.train.minutes == 5
    assert names["found"].boxes.shape == (len(names["found"].labels), 4)


@example("docs/data.md 1")
def test_checking_and_converting(block, shell):
    shell(block)
    assert Path("sheet.jpg").read_bytes().startswith(b"\xff\xd8")
    for split in ("train", "val", "test"):
        file = f"annotations/instances_{split}.json"
        given, written = read_json(f"my_dataset/{file}"), read_json(f"as_coco/{file}")
        assert [row["bbox"] for row in written["annotations"]] == [
            row["bbox"] for row in given["annotations"]
        ]
        assert len(list(Path("as_coco/images", split).iterdir())) == len(given["images"])


@example("docs/detectors.md 1")
def test_listing_copying_and_describing_configs(block, shell):
    listed, _, described = shell(block)
    assert all(name in listed for name in bundled_configs())
    assert load_config("fcos.yaml").model.head["type"] == "fcos"
    assert "640 x 640" in described and "GFLOPs" in described and "6,400 at stride 8" in described


@example("docs/own-parts.md 1")
def test_a_head_of_your_own(block):
    names = python(block)
    assert card_of_run(names["run"].folder).config.model.head == {"type": "linear", "start": 1.0}
    assert len(names["model"].predict("photo.jpg", score=0)[0].boxes)


@example("docs/own-parts.md 2")
def test_an_entry_point_makes_a_part_known(block, shell, monkeypatch):
    ((group, entries),) = tomllib.loads(block)["project"]["entry-points"].items()
    installed = {
        "mine-1.dist-info/METADATA": "Name: mine\nVersion: 1\n",
        "mine-1.dist-info/entry_points.txt": f"[{group}]\nmy_parts = {entries['my_parts']}\n",
        "my_package/parts.py": BLOCKS["docs/own-parts.md 1"].partition("run = ")[0],
    }
    for name, text in installed.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.syspath_prepend(Path.cwd())
    registry._load_plugins.cache_clear()
    (described,) = shell("detcli info yolo_af --set model.head.type=linear")
    del sys.modules["my_package"], sys.modules["my_package.parts"]
    assert re.search(r"head +linear +start 1.0", described)


@example("docs/predicting.md 1")
def test_predicting_on_a_file_a_folder_and_a_glob(block, shell):
    shell(block)
    drawn = {
        file.stem for file in Path("runs/predict").iterdir() if file.suffix in (".jpg", ".png")
    }
    assert drawn == {"photo", "test_001", "test_002", "test_003", "other"}
    results = read_json("runs/predict/results.json")
    assert {"photo.jpg", "other.png"} <= {Path(row["file_name"]).name for row in results}
    assert results[0].keys() >= {"image_id", "category_id", "bbox", "score"}


@example("docs/predicting.md 2")
def test_predicting_on_a_video(block, shell):
    shell(block)
    rows = [json.loads(line) for line in Path("runs/predict/clip.jsonl").read_text().splitlines()]
    assert [(row["frame"], row["seconds"]) for row in rows] == [(0, 0), (1, 0.1), (2, 0.2)]
    assert all(row["detections"] for row in rows)
    assert len(list(Video("runs/predict/clip.mp4").frames())) == 3


@example("docs/predicting.md 3")
def test_scoring_and_predicting_from_python(block):
    names = python(block)
    assert card_of_run(names["run"].folder).config.train.lr == 1e-3
    truth = read_json("my_dataset/annotations/instances_test.json")["annotations"]
    assert sum(names["score"].objects.values()) == len(truth)
    assert list(names["score"].per_class) == CLASSES
    assert Path(names["found"].file).name == "train_004.jpg"


@example("docs/predicting.md 4")
def test_timing_and_tuning_nms(block, shell):
    timed, swept = shell(block)
    assert "torchvision" in timed and "opencv" in timed.lower() and is_png("runs/nms-bench.png")
    assert len(re.findall(r"(?m)^ *\{type: ", swept)) == 15 and is_png("runs/nms-sweep.png")


@example("docs/pretrained.md 1")
def test_predicting_with_no_run(block, shell):
    shutil.rmtree("runs")
    closed, phrases = shell(block)
    assert "hf:facebook/detr-resnet-50" in closed and Path("runs/predict/photo.jpg").exists()
    assert "hf:google/owlvit-base-patch32" in phrases
    assert re.search(r"(?m)^  (red mug|laptop)  ", phrases)


@example("docs/pretrained.md 2")
def test_a_model_from_words(block, shell):
    *_, predicted = shell(block)
    assert "score" in read_json("labelled/annotations/instances_train.json")["annotations"][0]
    assert len(list(csv.DictReader(Path("labelled/review.csv").read_text().splitlines()))) == 4
    assert len(read_json("labelled/label-studio.json")) == 4
    assert "red mug" in Path("labelled/label-studio.xml").read_text()
    assert card_of_run("runs/yolo_af-labelled").classes == ["red mug", "laptop"]
    assert Path("runs/yolo_af-labelled/val_images.txt").exists()
    assert "Model: runs/yolo_af-labelled" in predicted and "photo.jpg: " in predicted


@example("docs/pretrained.md 3")
def test_fine_tuning_models_of_the_hub(block, shell):
    shell(block)
    for name, family in (("detr", "detr"), ("rtdetr_r18vd", "rt_detr")):
        card = card_of_run(f"runs/{name}-my_dataset")
        assert (card.hub.config["model_type"], card.classes) == (family, CLASSES)


@example("docs/scoring.md 1")
def test_scoring_and_comparing(block, shell):
    newest, _, theirs, compared = shell(block)
    assert "Model: runs/mine" in newest
    assert float(re.search(r"all +\d+ +\S+ +(\S+)", newest)[1]) > 0.3
    assert len(list(Path("runs/mine/eval").glob("*.json"))) == 2
    assert "data:image/" in Path("test.html").read_text(encoding="utf-8")
    assert re.search(r"all +\d+ +1.000 +1.000", theirs)
    assert "95% interval" in compared and "these 2 images" in compared


@example("docs/shipping.md 1")
def test_exporting_and_predicting_with_the_file(block, shell):
    _, predicted = shell(block)
    (expected,) = detcli.load("runs/mine", runtime="torch").predict("photo.jpg")
    assert "Model: model.onnx" in predicted and expected.labels
    assert re.findall(r"(?m)^  (\w+)  ", predicted) == expected.labels


@example("docs/shipping.md 2")
def test_the_file_in_your_own_program(block):
    detcli.export("runs/mine", out="model.onnx")
    names = python(block)
    (expected,) = detcli.load("runs/mine", runtime="torch").predict("photo.png")
    assert names["classes"][names["labels"][0]] == expected.labels[0]
    np.testing.assert_allclose(names["boxes"][0], expected.boxes[0], atol=2)
    session = names["session"]
    optional = {value.name for value in session.get_overridable_initializers()}
    assert optional >= {"score", "iou", "max_detections"}
    assert {value.name for value in session.get_outputs()} >= {"image", "raw_scores"}
    assert names["metadata"].keys() >= {"score", "nms", "calibration", "card"}


@example("docs/shipping.md 3")
def test_pruning(block, shell):
    shell(block)
    assert card_of_run("runs/pruned-my_dataset").pruned
    pruned, whole = (Path(f"runs/{run}/best.safetensors") for run in ("pruned-my_dataset", "mine"))
    assert pruned.stat().st_size < whole.stat().st_size


@example("docs/shipping.md 4")
def test_ap_against_latency(block, shell):
    (table,) = shell(block)
    for way in ("torch", "onnx +fp32", "onnx +int8"):
        assert len(re.findall(rf"(?m)^ *{way} ", table)) >= 3
    assert re.search("(Best within|Nothing fits) 10 ms", table) and is_png("runs/bench.png")


@example("docs/training.md 1")
def test_training_for_epochs_or_minutes(block, shell):
    shell(block)
    assert card_of_run("runs/yolo_af-my_dataset").config.train.epochs in (30, 100)  # CPU, GPU
    assert card_of_run("runs/yolo_af-my_dataset-2").config.train.minutes == 10


@example("docs/training.md 2")
def test_learning_from_a_teacher(block, shell):
    (said,) = shell(block)
    teacher = card_of_run("runs/yolo_af-my_dataset").config.train.teacher
    assert Path(teacher).samefile("runs/accurate-my_dataset")
    assert "6 images (2 for val)" in said  # four labelled, and two from more_photos


@example("docs/training.md 3")
def test_starting_from_a_run(block, shell):
    shell(block)
    assert card_of_run("runs/yolo_af-more_data").classes == CLASSES
    old, new = (open_model(f"runs/{run}").detector() for run in ("mine", "yolo_af-more_data"))
    for before, after in zip(old.parameters(), new.parameters(), strict=True):
        assert after.allclose(before, atol=0.01)  # one step apart


@example("docs/training.md 7")
def test_a_callback_gets_the_ap(block):
    python(block, detcli=detcli)
    assert card_of_run("runs/yolo_af-my_dataset").classes == CLASSES
