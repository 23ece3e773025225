import shutil
from pathlib import Path

import pytest

import detcli
from detcli.engine.learner import Learner
from detcli.errors import UserError
from detcli.saving.folder import PredictionFolder
from tests.samples import coco_json, picture, write


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def precious(smoke_run, few_images):
    """A run, its data, and files that no command reads."""
    shutil.copytree(smoke_run.folder, "run")
    shutil.copytree(few_images, "data")
    picture(Path("photo.png"))
    write(Path("labels.json"), coco_json([(1, 1, (1, 1, 9, 9))]))
    write(Path("page.html"), "<!doctype html><title>mine</title>")
    write(Path("theirs.onnx"), b"\x08\x08\x12\x07pytorch")


SCORING = "--model run --data data"
WRITERS = [f"eval {SCORING} --out", f"eval {SCORING} --report", "data check data --out"]
WRITERS += [f"bench {SCORING} --plot", f"nms-bench {SCORING} --plot", "nms-bench --plot"]
WRITERS += ["configs smoke --out", "export --model run --out"]
TARGETS = ["photo.png", "labels.json", "page.html", "theirs.onnx", "run/last.safetensors"]
TARGETS += ["data/train/train_001.jpg", "data/annotations/instances_train.json", "data/val"]


@pytest.mark.parametrize("command", WRITERS)
def test_no_writer_replaces_a_file_of_another_kind(cli, precious, command):
    before = contents()
    for target in TARGETS:
        assert cli(*command.split(), target).status == 2, target
    assert contents() == before


@pytest.mark.parametrize("out", ["data/val/sheet.jpg", "data/annotations", "data/val/../train"])
def test_no_picture_joins_a_dataset(cli, precious, out):
    assert "would become an image" in cli("data", "check", "data", "--out", out).err


@pytest.mark.parametrize(
    "command",
    [
        f"eval {SCORING} --out r.json --report r.html",
        "data check data --out sheet.jpg",
        "data check data --out sheet.png",
        f"nms-bench {SCORING} --plot plot.png",
        "export --model run --out m.onnx",
    ],
)
def test_a_command_replaces_its_own_earlier_output(cli, precious, command):
    assert [cli(*command.split()).status for _ in range(2)] == [0, 0]


@pytest.fixture
def train(few_images):
    return lambda **options: detcli.train("smoke", data=few_images, size=64, out="run", **options)


def test_resume_without_last_keeps_best(train):
    train(epochs=1)
    Path("run/last.safetensors").unlink()
    before = contents()
    with pytest.raises(UserError, match=r"no last\.safetensors.*--from"):
        train(epochs=1, resume=True)
    assert contents() == before


def test_resume_without_best_makes_one(train):
    train(epochs=1)
    Path("run/best.safetensors").unlink()
    assert train(epochs=1, resume=True).metrics["epochs"] == 1
    assert Path("run/best.safetensors").exists()


def test_an_overwritten_run_stays_until_the_new_one_has_saved(train, monkeypatch, cli):
    train(epochs=1)
    assert cli("eval", "--model", "run").status == cli("export", "--model", "run").status == 0
    write(Path("run/notes.txt"), "mine")
    before = contents()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Learner, "step", lambda *arguments: 1 / 0)
        train(epochs=2, overwrite=True, start_from="run")
    with pytest.raises(UserError, match="would replace the teacher"):
        train(epochs=2, overwrite=True, teacher="run")
    assert contents() == before
    train(epochs=2, overwrite=True, start_from="run")
    gone = {path.relative_to("run").parts[0] for path in before.keys() - contents().keys()}
    assert gone == {"model.onnx", "eval"}
    assert "epochs: 2" in Path("run/config.yaml").read_text()


def test_two_predict_commands_share_a_folder(smoke_run):
    model, example = detcli.load(smoke_run.folder), smoke_run.example
    folders = [PredictionFolder(Path("out"), model.card, [example]) for _ in range(2)]
    for folder in folders:
        folder.add(model.predict(example)[0])
        folder.close()
    assert len([*Path("out").glob("*.jpg")]) == len([*Path("out").glob("results*.json")]) == 2


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train smoke --size 64 --size=96", "--size is given 2 times"),
        ("predict demo --model a --model b", "--model is given 2 times"),
        ("data check demo --out a.jpg --out b.jpg", "--out is given 2 times"),
        ("train smoke --set train.lr=1 --set train.lr=2", "train.lr is given twice"),
        ("train smoke --size 64 --set data.size=96", "data.size is given twice"),
        ("train smoke --minutes 1 --set train.epochs=2", "not both"),
        ("train detr --set model.neck.type=pan", "model.neck.type has no effect"),
        ("predict {image} --model {run} --set train.lr=1", "train.lr has no effect"),
        ("predict {image} --model {run} --set train.rl=1", "unknown key"),
        ("predict {image} --model {run} --set data.rename.star=sun", "has no effect"),
        ("eval --model {run} --set data.augment.flip=false", "data.augment.flip has no effect"),
        ("label {image} --out x --model {run} --set train.seed=1", "train.seed has no effect"),
        ("export --model {run} --set train.precision=bf16", "no effect on an export"),
        ("info smoke --set train.lr=1", "train.lr has no effect"),
        ("nms-bench --data demo", "belong to --model"),
        ("nms-bench --model {run} --max-boxes 100", "no effect with --model"),
    ],
)
def test_an_option_is_used_or_refused_by_name(cli, smoke_run, command, cause):
    failed = cli(*command.format(run=smoke_run.folder, image=smoke_run.example).split())
    assert failed.status == 2 and cause in failed.err
