"""Tiny stand-ins for what the released examples name, so that the examples run as they are."""

import json
import shutil
from pathlib import Path

import cv2
import pytest
import safetensors.numpy

from detcli.config import bundled_configs, dump_config, load_config
from detcli.data.demo import DEMO_SETS, write_demo_split
from detcli.engine import job
from detcli.inference.card import read_metadata
from detcli.registry import HEADS
from tests.models import hub_models
from tests.models.parts import TINY, TINY_CONTEXT

FIXTURES = Path(__file__).parents[1] / "fixtures"
LEARNT = FIXTURES / "format-1/data"  # the stored runs know its two images by heart
RUNS = {"a": "format-1", "b": "format-3", "accurate-my_dataset": "format-3", "mine": "format-1"}
HUB = {
    "facebook/detr-resnet-50": "detr",
    "PekingU/rtdetr_r18vd": "rt_detr",
    "google/owlvit-base-patch32": "owlvit",
}


def write_inputs(folder):
    """Datasets, images, a video of three frames, and results that equal their truth."""
    shutil.copytree(LEARNT, folder / "my_dataset", ignore=shutil.ignore_patterns("*train*"))
    write_demo_split(folder / "my_dataset", "train", 4, seed=11)
    write_demo_split(folder / "my_dataset", "test", 3, seed=12)
    shutil.copytree(folder / "my_dataset", folder / "more_data")
    shutil.copytree(folder / "my_dataset/train", folder / "photos")
    shutil.copytree(folder / "my_dataset/test", folder / "folder")
    write_demo_split(folder, "more_photos", 2, seed=13)
    shutil.copy(LEARNT / "val/val_001.jpg", folder / "photo.jpg")

    pixels = cv2.imread(folder / "photo.jpg")
    (folder / "more/deep").mkdir(parents=True)
    cv2.imwrite(folder / "more/deep/other.png", pixels)
    cv2.imwrite(folder / "photo.png", pixels)
    video = cv2.VideoWriter(
        folder / "clip.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 10, pixels.shape[1::-1]
    )
    for _ in range(3):
        video.write(pixels)
    video.release()

    truth = shutil.copy(LEARNT / "annotations/instances_val.json", folder / "truth.json")
    results = [
        {key: row[key] for key in ("image_id", "category_id", "bbox")} | {"score": 0.9}
        for row in json.loads(truth.read_text())["annotations"]
    ]
    (folder / "theirs.json").write_text(json.dumps(results))


def write_run(stored, folder, data):
    """A stored run, as if it had been trained on `data`."""
    folder.mkdir(parents=True)
    shutil.copy(stored / "config.yaml", folder)
    metadata = read_metadata(stored / "best.safetensors")
    card = json.loads(metadata["card"])
    card["config"]["data"]["path"] = str(data)
    weights = safetensors.numpy.load_file(stored / "best.safetensors")
    for name in ("best.safetensors", "last.safetensors"):
        safetensors.numpy.save_file(weights, folder / name, metadata | {"card": json.dumps(card)})


def write_tiny_configs(folder):
    """Each bundled config at size 64, with the test backbones."""
    folder.mkdir()
    for name in bundled_configs():
        model, overrides = load_config(name).model, ["data.size=64"]
        if model.hub is None:
            overrides += TINY
        if model.context.name is not None:
            overrides += TINY_CONTEXT
        (folder / f"{name}.yaml").write_text(dump_config(load_config(name, overrides)))


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    root = tmp_path_factory.mktemp("released")
    write_inputs(root / "work")
    write_tiny_configs(root / "configs")
    for repository, family in HUB.items():
        hub_models.save(family, root / "hub" / repository)
    return root


@pytest.fixture
def users_folder(stand_ins, scratch_folder, monkeypatch):
    """Fill the working folder, and shrink from outside whatever takes long or needs the hub."""
    shutil.copytree(stand_ins / "work", ".", dirs_exist_ok=True)
    for name, stored in RUNS.items():
        write_run(FIXTURES / stored, Path("runs", name), Path("my_dataset").absolute())

    def one_epoch(request, dataset, started, spare, callbacks, run_job=job.run_job):
        return run_job(request, dataset, started, spare, [*callbacks, lambda row: True])

    configs = {name: stand_ins / f"configs/{name}.yaml" for name in bundled_configs()}
    for module in ("api.configs", "config"):  # in this order, or the first would keep the patch
        monkeypatch.setattr(f"detcli.{module}.bundled_configs", lambda: configs)
    monkeypatch.setattr(job, "run_job", one_epoch)
    monkeypatch.setattr(
        "huggingface_hub.try_to_load_from_cache",
        lambda repository, name: str(stand_ins / "hub" / repository / name),
    )
    monkeypatch.setattr("detcli.bench.timing.BOX_COUNTS", (100,))
    monkeypatch.setitem(DEMO_SETS, "demo", {"train": 4, "val": 2})
    # Other tests must meet neither this small demo set nor the heads that the examples register.
    monkeypatch.setenv("DETCLI_CACHE", str(stand_ins / "cache"))
    monkeypatch.setattr(HEADS, "parts", dict(HEADS.parts))
