import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import detcli
from detcli.engine.request import make_request
from detcli.engine.start import start_model
from detcli.errors import UserError
from detcli.models.hub.closed import _hidden
from tests.models import hub_models
from tests.models.hub_models import CLOSED, OPEN
from tests.models.parts import batch_of, planned

EXACT = ["train.precision=fp32"]


def picture(width, height):
    coarse = np.random.default_rng(0).integers(0, 256, (4, 4, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def assert_same(found, theirs, names, pixels):
    """Each of transformers' ten best detections is among ours."""
    limits = np.array([found.width, found.height] * 2)
    rows = zip(theirs["scores"].tolist(), theirs["boxes"].numpy().clip(0, limits), names)
    rows = [row for row in rows if row[2] != "N/A" and (row[1][2:] > row[1][:2]).all()]
    assert rows
    for score, box, name in sorted(rows, key=lambda row: -row[0])[:10]:
        near = (np.abs(found.boxes - box).max(1) < pixels) & (np.abs(found.scores - score) < 0.02)
        assert name in np.array(found.labels)[near]


@pytest.mark.parametrize("kind", CLOSED)
def test_boxes_are_those_of_transformers(kind, tmp_path):
    model, processor = hub_models.save(kind, tmp_path)
    ours = detcli.load(tmp_path, overrides=EXACT)
    assert ours.classes == ["star", "dog", "square"] and ours.card.pretrained.licence == "mit"
    for image in (picture(200, 100), picture(90, 120)):
        with torch.no_grad():
            output = model(**processor(image, return_tensors="pt"))
        (theirs,) = processor.post_process_object_detection(output, 0, [image.size[::-1]])
        names = [hub_models.NAMES[label] for label in theirs["labels"].tolist()]
        assert_same(ours.predict(image, score=0)[0], theirs, names, pixels=2)


@pytest.mark.parametrize("kind", [*CLOSED, *OPEN])
def test_any_size_works_or_is_refused(kind, tmp_path):
    hub_models.save(kind, tmp_path)
    text = "a" if kind in OPEN else None
    assert detcli.load(tmp_path, text=text, size=150).predict(picture(300, 200), score=0)
    if kind in CLOSED[1:3]:
        hub_models.edit_config(tmp_path, num_queries=100)
        with pytest.raises(UserError, match="96 px or more"):
            detcli.load(tmp_path, size=32).predict(picture(99, 99))


@pytest.mark.parametrize("kind", OPEN)
def test_phrases_give_the_boxes_of_transformers(kind, tmp_path):
    model, processor = hub_models.save(kind, tmp_path)
    phrases = ["red mug", "cat"]
    ours = detcli.load(tmp_path, text=" red  mug,cat, ,cat", overrides=EXACT)
    for image in (picture(200, 100), picture(90, 120)):
        inputs = processor(images=image, text=[phrases], return_tensors="pt")
        with torch.no_grad():
            output = model(**inputs)
        (theirs,) = processor.post_process_grounded_object_detection(
            output, threshold=0, target_sizes=[image.size[::-1]]
        )
        if kind == "grounding-dino":  # [CLS] r e d m u g . c a t . [SEP]
            scores = output.logits[0].sigmoid()
            best = torch.stack([scores[:, 1:7].amax(1), scores[:, 8:11].amax(1)], 1).max(1)
            theirs |= {"scores": best.values, "labels": best.indices}
        names = [phrases[label] for label in theirs["labels"].tolist()]
        assert_same(ours.predict(image, score=0)[0], theirs, names, pixels=2)
    with pytest.raises(UserError, match="Shorten it"):
        detcli.load(tmp_path, text="a phrase of more letters than fit")


def test_grounding_dino_takes_more_phrases_than_fit_one_caption(tmp_path):
    hub_models.save("grounding-dino", tmp_path)
    alone, together = (
        detcli.load(tmp_path, text=text).predict(picture(99, 99), score=0)[0]
        for text in ("abcdefghij", "klmnopqrst, abcdefghij")
    )
    assert np.allclose(together.scores[np.array(together.labels) == "abcdefghij"], alone.scores)


def test_zero_shot_eval_takes_the_datasets_class_names(cli, tmp_path, tiny_data):
    hub_models.save("owlvit", tmp_path)
    scored = cli("eval", "--model", tmp_path, "--data", tiny_data, "--report", "r.html", "--json")
    assert "triangle" in scored.json["per_class"]
    assert "add --data" in cli("eval", "--model", tmp_path).err
    assert "Add --text" in cli("predict", tiny_data, "--model", tmp_path).err
    assert "not fine-tuned" in cli("train", tmp_path, "--data", tiny_data).err


@pytest.mark.parametrize("kind", CLOSED)
def test_a_fine_tuned_run_opens_without_its_source(kind, tmp_path, tiny_data):
    hub_models.save(kind, source := tmp_path / "source")
    options = {"data": tiny_data, "size": 128, "epochs": 1, "overrides": ["train.thaw=4", *EXACT]}
    run = detcli.train(source, **options)
    shutil.rmtree(source)
    again = detcli.evaluate(run.folder, out="again.json", metric="coco-fast", runtime="torch")
    assert again.ap == pytest.approx(run.score.ap, abs=1e-4)
    assert "triangle" in detcli.load(run.folder).classes
    assert detcli.load(run.folder).card.pretrained.licence == "mit"


@pytest.mark.parametrize("kind", CLOSED)
def test_class_weights_carry_over_by_name(kind, tmp_path, tiny_data):
    old, _ = hub_models.save(kind, tmp_path)
    plan, splits = planned("detr", tiny_data, f"model.hub={tmp_path}")
    new, card = start_model(make_request(plan.config, {}, None, False, False), plan.config, splits)
    before, checked = old.state_dict(), 0
    for name, value in new.network.state_dict().items():
        if name in before and before[name].shape == value.shape and "class" not in name:
            assert "score_head" in name or torch.equal(before[name], value), name
        elif "class" in name or "score_head" in name:
            assert torch.equal(value[card.classes.index("square")], before[name][3])
            checked += 1
    assert checked


def test_crowds_are_hidden_but_not_the_objects_in_them():
    batch = batch_of([(0, 0, 40, 40, 0), (10, 10, 20, 20, 1)], ignored=[0])
    (image,), (before,) = _hidden(batch), batch.images
    assert (image[25:40, :40] == 114).all() and torch.equal(
        image[10:20, 10:20], before[10:20, 10:20]
    )
    assert torch.equal(image[42:], before[42:])


def test_only_safetensors_and_no_code_from_elsewhere(tmp_path):
    hub_models.save("detr", tmp_path)
    (tmp_path / "evil.py").write_text("open('ran', 'w')")
    code = {"AutoConfig": "evil.C", "AutoModelForObjectDetection": "evil.M"}
    hub_models.edit_config(tmp_path, auto_map=code, attn_implementation="someone/kernel")
    assert detcli.load(tmp_path).classes and not (tmp_path.cwd() / "ran").exists()
    backbone = {"model_type": "timm_backbone", "backbone": "hf-hub:someone/thing"}
    for changes, cause in (
        ({"d_model": 64}, "do not fit"),
        ({"backbone_config": backbone}, "fetched from elsewhere"),
        ({"model_type": "bert"}, "is a 'bert' model"),
    ):
        hub_models.edit_config(tmp_path, **changes)
        with pytest.raises(UserError, match=cause):
            detcli.load(tmp_path)
    hub_models.edit_config(tmp_path, model_type="detr")
    (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(UserError, match="never loads a pickle"):
        detcli.load(tmp_path)


def test_predict_falls_back_on_the_hub_and_says_so(cli, tiny_data, tmp_path, monkeypatch):
    hub_models.save("detr", tmp_path)
    asked = []
    monkeypatch.setattr(
        "huggingface_hub.try_to_load_from_cache",
        lambda repository, name: asked.append(repository) or str(tmp_path / name),
    )
    done = cli("predict", tiny_data / "val", "--json")
    assert len(done.json) == 5 and "No run under runs/" in done.err
    assert set(asked) == {"facebook/detr-resnet-50"}
    assert "takes no --text" in cli("predict", tiny_data / "val", "--text", "a").err
    assert asked[-1] == "google/owlvit-base-patch32"


@pytest.mark.parametrize("name", ["hf:nobody/nothing", "hf:../x/y", "hf:"])
def test_an_unknown_model_is_the_users_mistake(cli, tiny_data, name):
    failed = cli("predict", tiny_data / "val", "--model", name)
    assert failed.status == 2 and ("Cannot download" in failed.err or "OWNER/NAME" in failed.err)
