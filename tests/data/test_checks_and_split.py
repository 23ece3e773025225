import msgspec
import numpy as np
import pytest

import detcli
from detcli.config import DataConfig
from detcli.data.classes import match_classes, model_to_table, rename_classes
from detcli.data.prepare import checked_labels, load_images, scoring_table, split_data
from detcli.data.read import read_dataset
from detcli.data.split import hold_out
from detcli.errors import UserError
from tests.samples import picture, voc_xml, write

CAT, DOG = ("cat", 10, 10, 30, 40), ("dog", 40, 10, 60, 40)


def labelled(path, *objects, **options):
    write(path.with_suffix(".xml"), voc_xml(objects, path.name, options.get("size", (100, 50))))
    return picture(path, **options)


def test_check_names_each_problem_with_its_file(tmp_path):
    labelled(tmp_path / "train/a.jpg", CAT, CAT, DOG, seed=1)
    labelled(tmp_path / "train/copy.jpg", CAT, seed=1)
    labelled(tmp_path / "val/leak.jpg", CAT, seed=1)
    labelled(tmp_path / "train/p_jpg.rf.1.jpg", CAT, seed=2)
    labelled(tmp_path / "val/p_jpg.rf.2.jpg", CAT, seed=2, quality=90)
    labelled(tmp_path / "val/gone.jpg", CAT).unlink()
    cut = labelled(tmp_path / "val/cut.jpg", CAT)
    write(cut, cut.read_bytes()[:900])
    problems = detcli.check_data(tmp_path).to_json()["problems"]
    assert {(p["kind"], p["file"].rpartition("/")[2]) for p in problems} == {
        ("duplicate boxes", "a.xml"),
        ("duplicate images", "copy.jpg"),
        ("leaks between splits", "a.jpg"),
        ("leaks between splits", "copy.jpg"),
        ("leaks between splits", "p_jpg.rf.1.jpg"),
        ("missing images", "gone.jpg"),
        ("corrupt images", "cut.jpg"),
        ("classes missing from a split", tmp_path.name),
    }


def test_two_spellings_of_a_class_are_reported(tmp_path):
    labelled(tmp_path / "a.jpg", CAT, ("Cat.", *DOG[1:]))
    (problem,) = detcli.check_data(tmp_path).dataset.problems
    assert "'Cat.' and 'cat'" in problem.message


def test_check_offers_a_size_at_which_small_boxes_can_be_learnt(tmp_path):
    labelled(tmp_path / "a.jpg", ("cat", 0, 0, 10, 10), size=(2000, 1000))
    advice = detcli.check_data(tmp_path, size=416).advice
    assert advice == "1 of 1 boxes are under 4 px at size 416; --size 800 would do for 99% of them"


@pytest.mark.parametrize("cache_gb", [0, 1])
def test_a_bad_image_stops_training_and_scoring_unless_asked(tmp_path, notes, cache_gb):
    labelled(tmp_path / "train/a.jpg", CAT)
    labelled(tmp_path / "val/b.jpg", CAT)
    cut = labelled(tmp_path / "val/cut.jpg", CAT)
    write(cut, cut.read_bytes()[:900])
    config = DataConfig(path=str(tmp_path), size=64, cache_gb=cache_gb)

    def training_data(config):
        dataset = checked_labels(config)
        return load_images(config, split_data(config, dataset), dataset.problems)

    for job in (training_data, lambda config: scoring_table(config, None, None, with_images=True)):
        with pytest.raises(UserError, match=r"cut\.jpg: corrupt"):
            job(config)
    config = msgspec.structs.replace(config, skip_bad_images=True)
    assert training_data(config).val.table.names.tolist() == ["b.jpg"]
    assert any("cut.jpg" in note for note in notes)


def test_a_held_out_split_keeps_scenes_together_and_classes_on_both_sides(tmp_path):
    for scene in range(8):
        for n in range(3):
            labelled(tmp_path / f"photo{scene}_jpg.rf.{n}.jpg", CAT)
            # Frames differ in their bytes, and their numbers do not sort as text.
            objects = [DOG] if scene < 2 else [CAT]
            labelled(tmp_path / f"frame{3 * scene + n}.jpg", *objects, seed=scene, quality=70 + n)
    table = read_dataset(tmp_path).splits["train"]
    mask = hold_out(table, 0.25)
    sides = dict(zip(table.names, mask))
    for scene in range(8):
        assert len({sides[f"photo{scene}_jpg.rf.{n}.jpg"] for n in range(3)}) == 1
        assert len({sides[f"frame{3 * scene + n}.jpg"] for n in range(3)}) == 1
    assert mask.sum() == 12
    assert table.select_images(mask).class_counts().all()
    assert table.select_images(~mask).class_counts().all()
    assert np.array_equal(mask, hold_out(table, 0.25))


def test_a_fixed_camera_still_gets_a_split(tmp_path):
    for n in range(20):
        labelled(tmp_path / f"{n}.jpg", CAT, seed=0, quality=60 + n)
    assert 3 <= hold_out(read_dataset(tmp_path).splits["train"], 0.2).sum() <= 6


def test_scoring_reuses_a_recorded_split_after_images_are_added(tmp_path):
    for n in range(10):
        labelled(tmp_path / f"{n}.jpg", CAT)
    data = split_data(config := DataConfig(path=str(tmp_path)), checked_labels(config))
    for n in range(10, 20):
        labelled(tmp_path / f"{n}.jpg", CAT)
    table = scoring_table(config, None, data.held_out, with_images=True)
    assert table.names.tolist() == data.val.names.tolist()
    assert len(table) == 2
    for n in range(10):
        labelled(tmp_path / f"{n}.jpg", CAT, size=(200, 100))  # other pictures of the same names
    assert len(scoring_table(config, None, data.held_out, with_images=True)) == 20


def test_classes_match_by_name(tmp_path):
    known = ["tv", "Couch", "potted plant", "a", "A"]
    assert match_classes(["sofa", "pottedplant", "tvmonitor", "A", "x"], known) == [1, 2, 0, 4, -1]
    labelled(tmp_path / "a.jpg", CAT, DOG)
    table = read_dataset(tmp_path).splits["train"]
    with pytest.raises(UserError, match=r"lacks.*dog.*data\.rename"):
        model_to_table(["cat"], table)
    assert model_to_table(["bird", "cat"], rename_classes(table, {"dog": None})) == [-1, 0]
    assert rename_classes(table, {"dog": "cat"}).label.tolist() == [0, 0]
