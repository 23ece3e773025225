import html
import re
import shlex
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest

from detcli.config import Config, DataConfig, load_config
from detcli.data.read import read_dataset
from detcli.report.commands import Blank, Commands
from detcli.report.page import write_report
from detcli.sources import open_model
from tests.report.reports import A, B, C, loaded, untrained_run
from tests.samples import coco_json, picture, results_json, voc_xml, write


def steps_of(report):
    """[(title, AP50 at stake or None, the command's words)]"""
    steps = []
    for item in re.findall(r"<li>.*?</li>", report.read_text(), re.DOTALL):
        title, stake, code = (
            html.unescape(re.sub("<.*?>", "", "".join(re.findall(part, item))))
            for part in ("<h3>(.*)</h3>", r">([\d.]+) AP50 at", "<code>(.*)</code>")
        )
        steps.append((title, float(stake) if stake else None, shlex.split(code)))
    return steps


def test_steps_come_in_order_of_the_ap_at_stake(tmp_path):
    """Of 100 objects 60 are found, 30 have loose boxes, and 10 have none."""
    truth = coco_json([(n, 1, A) for n in range(1, 101)], 100)
    rows = [(n, 1, A if n <= 60 else (5, 5, 20, 5), 1 - n / 200) for n in range(1, 91)]
    table, results = loaded(tmp_path, truth, results_json(rows))
    card, run = untrained_run(Path("my run"), table), str(Path("my run").absolute())
    history = [{"epoch": e, "ap50": ap, "seconds": 40 * e} for e, ap in ((10, 0.4), (20, 0.6))]
    write_report(tmp_path / "p.html", table, results, "my run", card, history)
    data = ["--data", str(tmp_path / "t.json"), "--minutes", "30"]
    label = ["label", "PHOTOS", "--model", run, "--pick", "100", "--out", "labelled-t"]
    longer = ["train", *data, "--size", "64", "--from", run]
    assert steps_of(tmp_path / "p.html") == [
        ("Loose boxes", round(30 / 101, 3), ["detcli", "train", *data]),
        ("The run was too short", round(61 / 101 - 0.4, 3), ["detcli", *longer]),
        ("False negatives", round(6 / 101, 3), ["detcli", *label]),
        ("Too few validation images", None, ["detcli", "cross-validate", *data]),
    ]
    history[0]["epoch"] = 2
    write_report(tmp_path / "p.html", table, results, "my run", card, history)
    assert "The run was too short" not in [title for title, *_ in steps_of(tmp_path / "p.html")]


@pytest.fixture
def commands(tmp_path):
    """For a run with renamed classes, scored on another dataset than its own."""
    table, _ = loaded(tmp_path, coco_json([(1, 1, A), (1, 1, B), (1, 1, C)]), [])
    rename = {"a=b.c": 'the "猫"', "no": None}
    card = untrained_run(tmp_path / "run", table, rename=rename, missing_labels="skip", tile=640)
    card = msgspec.structs.replace(card, config=Config(data=DataConfig(path="-test set")))
    return Commands.of(str(tmp_path / "run" / "best.safetensors"), table, card, ())


def test_training_is_advised_on_the_runs_own_data_as_it_read_it(tmp_path, commands):
    words = commands.train_on()
    assert words[2:4] == ["--data", str(tmp_path / "t.json")]
    assert commands.audit()[3] == str(Path("-test set").absolute())
    assert commands.check()[-2:] == ["--missing-labels", "skip"]
    settings = [words[n + 1] for n, word in enumerate(words) if word == "--set"]
    data = load_config(None, settings).data
    assert (data.rename, data.missing_labels) == (commands.trained.rename, "skip")


def test_a_longer_run_keeps_the_latency_budget(tmp_path):
    table, _ = loaded(tmp_path, coco_json([(1, 1, A)]), [])
    card = untrained_run(Path("run"), table)
    config = load_config(None, {"train.budget_ms": 20}, card.config)
    commands = Commands.of("run", table, msgspec.structs.replace(card, config=config), ())
    assert commands.train()[-2:] == ["--budget-ms", "20"]


def test_a_threshold_comes_with_the_settings_that_it_was_measured_at(tmp_path):
    table, results = loaded(tmp_path, coco_json([(1, 1, A)]), results_json([(1, 1, A, 0.9)]))
    untrained_run(Path("run"), table)
    for options, settings in (
        ({}, []),
        ({"data.size": 96, "model.nms.iou": 0.3}, ["--size", "96", "--set", "model.nms.iou=0.3"]),
    ):
        card = open_model("run").configured(options).with_nms(max_detections=999).card
        assert Commands.of("run", table, card, ()).predict()[5:] == settings
        write_report("p.html", table, results, "run", card, fitted_here=True)
        assert ('id="every-class"' in Path("p.html").read_text()) == (not options)


ADVISED = "train train_on cross_validate check audit label tune_nms predict"


@pytest.mark.parametrize("name", ADVISED.split())
def test_the_command_line_takes_each_command(commands, cli, name):
    """Unknown commands and options are refused before `--help` is looked at."""
    for advised in (commands, replace(commands, scored=DataConfig(images="photos"))):
        words = [w.value if isinstance(w, Blank) else w for w in getattr(advised, name)()]
        assert cli(*words[1:], "--help").status == 0
    assert cli(*words[1:], "--unknown", "--help").status == 2


@pytest.mark.parametrize(
    ("labels", "image"),
    [
        ("labels/val/1.txt", "images/val/1.jpg"),
        ("valid/labels/1.txt", "valid/images/1.jpg"),
        ("valid/_annotations.coco.json", "valid/1.jpg"),
        ("annotations/instances_val2017.json", "val2017/1.jpg"),
        ("Annotations/1.xml", "JPEGImages/1.jpg"),
    ],
)
def test_a_results_files_dataset_is_told_from_its_labels(tmp_path, labels, image):
    contents = {".txt": "0 .5 .5 .2 .2", ".xml": voc_xml([("cat", 1, 1, 9, 9)], "1.jpg")}
    root = tmp_path / "pets"
    for n in "12":
        name, truth = labels.replace("1.", f"{n}."), coco_json([(1, 1, A)])
        write(root / name, contents.get(Path(name).suffix, truth))
        picture(root / image.replace("1.", f"{n}."))
    (table,) = read_dataset(root).splits.values()
    assert Commands.of("r.json", table, None, ()).audit()[3] == Blank("Dataset", str(root))
