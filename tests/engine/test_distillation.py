import shutil

import numpy as np
import pytest
import torch

import detcli
from detcli.config import load_config
from detcli.data.demo import write_demo_split
from detcli.data.read import read_dataset
from detcli.engine.distillation import Teacher
from detcli.errors import UserError
from detcli.models.losses.distillation import WEIGHT, distillation_loss
from tests.models import hub_models


def test_the_distillation_loss_is_what_no_linear_map_explains():
    torch.manual_seed(0)
    student, noise = torch.randn(2, 4, 30, 30), torch.randn(2, 30, 30, 6)
    told = student.permute(0, 2, 3, 1) @ torch.randn(4, 6) + 3
    noise *= (told - 3).std()
    told[:, :5] = noise[:, :5] = 0  # padding, where the teacher has no say
    assert distillation_loss(student, told) < 1e-3
    assert distillation_loss(student, told + noise) == pytest.approx(WEIGHT / 2, rel=0.1)
    assert distillation_loss(student, 0 * told) == 0


@pytest.fixture
def unlabelled(tmp_path, tiny_data):
    """Six new pictures, and copies of the validation images."""
    write_demo_split(tmp_path, "train", 6, seed=9)
    shutil.copytree(tiny_data / "val", tmp_path / "train/copies")
    return tmp_path / "train"


def test_a_student_learns_its_teachers_features(smoke_run, tiny_data):
    rows = []
    detcli.train(
        "smoke", data=tiny_data, epochs=6, teacher=smoke_run.folder, callbacks=[rows.append]
    )
    assert 0 < rows[-1]["loss_distillation"] < 0.9 * rows[0]["loss_distillation"]


@pytest.mark.parametrize("kind", [*hub_models.CLOSED, *hub_models.OPEN])
def test_every_hub_family_can_be_distilled(kind, tiny_data, tmp_path):
    hub_models.save(kind, tmp_path)
    run = detcli.train("smoke", data=tiny_data, epochs=1, size=64, teacher=tmp_path)
    assert "loss_distillation" in (run.folder / "history.csv").read_text()


def test_the_teacher_labels_new_images_but_none_of_val(smoke_run, tiny_data, unlabelled):
    config = load_config(
        "smoke", {"data.unlabelled": str(unlabelled), "train.teacher": str(smoke_run.folder)}
    )
    table = Teacher(config, []).pseudo_labels(read_dataset(tiny_data))
    found = detcli.load(smoke_run.folder, runtime="torch").predict(unlabelled / "*.jpg")
    assert table.files.tolist() == [prediction.file for prediction in found] and len(found) == 6
    assert np.allclose(
        table.clipped[~table.crowd], np.concatenate([p.boxes for p in found]), atol=0.02
    )


def test_a_hub_model_teaches_by_labelling(tiny_data, unlabelled, tmp_path, notes):
    for kind in ("owlvit", "detr"):
        hub_models.save(kind, tmp_path / kind)
    options = {"data": tiny_data, "epochs": 1, "size": 64}
    detcli.train("smoke", teacher=tmp_path / "owlvit", unlabelled=unlabelled, **options)
    assert any("18 images (5 for val)" in note for note in notes)
    for wrong, cause in (
        ({"teacher": tmp_path / "detr", "unlabelled": unlabelled}, "teacher lacks"),
        ({"unlabelled": unlabelled}, "needs a --teacher"),
    ):
        with pytest.raises(UserError, match=cause):
            detcli.train("smoke", **options, **wrong)
