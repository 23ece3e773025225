import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import detcli
from tests.models.parts import TINY
from tests.samples import coco_json, picture, write

COMMANDS = ["train", "eval", "predict", "label", "export", "prune", "bench", "compare"]
COMMANDS += ["nms-bench", "info", "configs", "data check", "data convert"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(cli, command):
    assert f"Example: detcli {command}" in cli(*command.split(), "--help").out


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "detcli", "--help"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "typer" in imported and not imported & {"torch", "numpy", "rich"}


def test_train_ends_with_a_command_that_works(cli, tiny_data):
    trained = cli("train", "configs/smoke.yaml", "--data", tiny_data, "--epochs", 1)
    assert trained.status == 0 and "val AP" in trained.out and "left" in trained.err
    predicted = cli(*shlex.split(trained.out.partition("Next: detcli ")[2]))
    assert predicted.status == 0 and "Preparing" not in predicted.err
    assert f"Model: runs/smoke-{tiny_data.name}" in cli("eval").err


def test_eval_gives_the_runs_own_score_by_every_road(cli, smoke_run):
    scored = cli("eval", "--model", smoke_run.folder, "--json").json
    assert scored["metric"] == "coco" and len(scored["stats"]) == 12
    assert scored["ap"] == pytest.approx(smoke_run.metrics["ap"], abs=1e-6)
    for file in ("results.json", "eval/demo-val.json"):
        options = ("--results", smoke_run.folder / file, "--data", "demo", "--metric", "coco-fast")
        assert cli("eval", *options, "--json").json["per_class"] == pytest.approx(
            scored["per_class"], abs=1e-6
        )
    assert "stats" not in cli("eval", *options[:4], "--metric", "ap50", "--json").json
    assert "triangle" in cli("eval", *options).out


def test_only_nms_changes_after_training(cli, tiny_data):
    tiny = [word for setting in TINY for word in ("--set", setting)]
    cli("train", "yolov3", "--data", tiny_data, "--epochs", 1, *tiny)
    write(Path("mine.yaml"), "model: {head: {anchors: auto}, nms: {iou: 0.3}}")
    model = detcli.load(config="mine.yaml").card.config.model
    assert (len(model.head["anchors"]), model.nms.iou) == (9, 0.3)
    assert "has no effect" in cli("eval", "--set", "model.head.anchors=auto").err
    assert "another model" in cli("eval", "--config", "fcos").err


def test_outputs_inside_a_dataset_are_not_read_as_data(cli, tiny_data):
    cli("data", "convert", tiny_data, "--to", "voc", "--out", "voc")
    os.chdir("voc")
    before = cli("data", "check", ".", "--json").json
    cli("train", "smoke", "--data", ".", "--epochs", 1)
    assert [len(cli("predict", ".", "--json").json) for _ in range(2)] == [17, 17]
    assert cli("data", "check", ".", "--json").json == before


def test_a_held_out_split_is_reused_for_the_model_and_for_its_results(cli, smoke_run, tiny_data):
    data = tiny_data / "annotations/instances_train.json"
    run = detcli.train("smoke", data=data, epochs=1, start_from=smoke_run.folder)
    assert run.score.ap > 0.1 and len((run.folder / "val_images.txt").read_text().splitlines()) < 5
    assert cli("eval", "--json").json["ap"] == pytest.approx(run.score.ap, abs=1e-6)
    from_file = ("eval", "--results", run.folder / "results.json", "--data", data)
    assert cli(*from_file, "--json").json["ap"] == pytest.approx(run.score.ap, abs=1e-6)
    assert "no earlier output" in cli("eval", "--out", data).err


def test_results_carry_the_datasets_own_ids(cli, smoke_run, tmp_path):
    truth = coco_json([("x", 77, (1, 1, 9, 9))], size=Image.open(smoke_run.example).size)
    truth["images"][0]["id"], truth["categories"] = "x", [{"id": 77, "name": "Star"}]
    shutil.copy(smoke_run.example, tmp_path / "1.jpg")
    cli(
        "eval",
        "--model",
        smoke_run.folder,
        "--data",
        write(tmp_path / "a.json", truth),
        "--out",
        "r.json",
    )
    assert {(r["image_id"], r["category_id"]) for r in json.loads(Path("r.json").read_text())} == {
        ("x", 77)
    }


def test_predict_keeps_outputs_apart_and_inputs_whole(cli, smoke_run):
    for name in ("a/1.jpg", "b/1.jpg", "a/1.png"):
        Path(name).parent.mkdir(exist_ok=True)
        Image.open(smoke_run.example).save(name)
    before = Path("a/1.jpg").read_bytes()
    found = cli("predict", "a", "b/*.jpg", "--model", smoke_run.folder, "--out", "a", "--json").json
    assert [entry["file"] for entry in found] == ["a/1.jpg", "a/1.png", "b/1.jpg"]
    assert found[0]["detections"][0].keys() == {"label", "score", "box"}
    assert len([*Path("a").glob("1-*")]) == 3 and Path("a/1.jpg").read_bytes() == before
    rows = json.loads(Path("a/results.json").read_text())
    assert len(rows) == sum(len(entry["detections"]) for entry in found)
    assert {row["image_id"] for row in rows} == {1, 2, 3}


def test_an_unreadable_image_is_named_and_the_rest_are_done(cli, smoke_run):
    done = cli(
        "predict",
        write(Path("bad.jpg"), "?"),
        smoke_run.example,
        "--model",
        smoke_run.folder,
        "--json",
    )
    assert (done.status, len(done.json)) == (2, 1)
    assert "bad.jpg" in done.err


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train nope.yaml", "no such file"),
        ("train smoke --data nope", "nope: no such file"),
        ("train smoke --data images", "no labels found"),
        ("train smoke --set train.epoch=1", "Did you mean 'epochs'"),
        ("train smoke --set train.lr", "KEY=VALUE"),
        ("train smoke --set model.head.binz=1", "Did you mean 'bins'"),
        ("train smoke --set data.rename.squar=x", "Did you mean 'square'"),
        ("train smoke --size 3", "data.size"),
        ("train smoke --epochs 1 --minutes 1", "not both"),
        ("train smoke --device tpu", "not available"),
        ("eval", "No run under runs/"),
        ("eval --metric cocoo", "Did you mean 'coco'"),
        ("eval --results images/a.jpg", "--data"),
        ("eval --results images/a.jpg --data demo --split test", "no test split"),
        ("predict nope.jpg", "no such file"),
        ("predict images --model nope", "no such checkpoint"),
        ("data convert demo --to csv --out x", "Choose from: coco, yolo, voc"),
        ("configs nope", "No bundled config"),
    ],
)
def test_mistakes_exit_with_2_and_leave_nothing_behind(cli, command, cause):
    picture(Path("images/a.jpg"))
    failed = cli(*command.split())
    assert (failed.status, failed.out) == (2, "")
    assert cause in failed.err
    assert [path.name for path in Path().iterdir()] == ["images"]


def test_data_check_prints_names_as_text(cli, tmp_path):
    picture(tmp_path / "1.jpg")
    write(tmp_path / "a.json", coco_json([(1, 1, (1, 1, 20, 20))], 1, ["[red]\x1b[2Jcat"]))
    assert "[red]\\x1b[2Jcat" in cli("data", "check", tmp_path, "--out", "sheet.png").out
    assert Image.open("sheet.png").width > 400
    found = cli("data", "check", tmp_path, "--json").json
    assert (found["format"], found["splits"]["train"]["boxes"], found["problems"]) == (
        "coco",
        1,
        [],
    )


def test_nms_bench_checks_agreement(cli, monkeypatch):
    cases = cli("nms-bench", "--max-boxes", 100, "--json").json
    assert len(cases) == 6 and all(
        case["agree"]["detcli"] and case["agree"]["reference"] for case in cases
    )
    assert Image.open("runs/nms-bench.png").width > 500
    monkeypatch.setattr("detcli.bench.peers.nms", lambda *arguments: [0])
    assert cli("nms-bench", "--max-boxes", 100).status == 1


def test_the_nms_sweep_agrees_with_eval(cli, smoke_run, tiny_data):
    common = ("--model", smoke_run.folder, "--data", tiny_data, "--json")
    trials = {trial["setting"]: trial["ap"] for trial in cli("nms-bench", *common).json}
    for setting in ("{type: hard, iou: 0.4}", "{type: soft_gaussian, sigma: 0.5}"):
        scored = cli("eval", *common, "--set", f"model.nms={setting}").json
        assert trials[setting] == pytest.approx(scored["ap"], abs=0.01)
    assert trials["{type: none}"] < trials["{type: hard, iou: 0.6}"]


def test_compare_info_and_configs(cli, smoke_run):
    assert (
        "no more than"
        in cli("compare", smoke_run.folder, smoke_run.folder / "best.safetensors").out
    )
    assert "rt_detr" in cli("configs").out
    assert [cli("configs", "yolov3").status for _ in range(2)] == [0, 2]
    assert "10,647 candidates" in cli("info", "yolov3.yaml").out
    for config in ("faster_rcnn", "rt_detr", "yolo_e2e"):
        assert "GFLOPs" in cli("info", config, "--size", 64).out
