"""Which images validate as a dataset grows, and in which fold."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

from detcli.config import DataConfig
from detcli.data.folds import NEVER, deal_folds
from detcli.data.prepare import checked_labels, scoring_table, split_data
from detcli.data.read import read_dataset
from detcli.data.split import training_record
from detcli.errors import UserError
from tests.samples import coco_json, picture, write


def dataset(name, unchecked=(), dogs=(), **splits):
    """A picture of a cat for each seed of each split. Those in `unchecked` are model-labelled."""
    for split, seeds in splits.items():
        boxes = [(n, 1 + (s in dogs), (s % 70, 5, 25, 9 + s % 30)) for n, s in enumerate(seeds, 1)]
        document = coco_json(boxes, len(boxes), ("cat", "dog"))
        for image, seed in zip(document["images"], seeds):
            image |= {"file_name": f"{name}_{seed}.png", "model_labelled": seed in unchecked}
            picture(Path(name, split, image["file_name"]), seed=seed)
        write(Path(name, split, "_annotations.coco.json"), document)
    return name


class Run(NamedTuple):
    train: set
    val: set
    held_out: list | None
    record: bytes | None


def seeds_of(table):
    return {int(Path(file).stem.partition("_")[2]) for file in table.files}


def run(*paths, parent=None):
    """The split of a run, which resuming and scoring must find again."""
    config, parent = DataConfig(path=list(paths)), parent or Run(set(), set(), None, None)
    labels = checked_labels(config)
    train, val, keys = split_data(config, labels, None, None, parent.held_out or (), parent.record)
    assert seeds_of(split_data(config, labels, keys).val) == seeds_of(val)
    assert seeds_of(scoring_table(config, None, keys, False)) == seeds_of(val)
    return Run(seeds_of(train), seeds_of(val), keys, training_record(train, parent.record))


def test_val_stays_until_the_data_has_doubled():
    first = run(dataset("a", train=range(20)))
    second = run("a", dataset("b", train=range(20, 35)), parent=first)
    third = run("a", "b", dataset("c", train=range(35, 60)), parent=second)
    assert first.val == second.val < third.val and len(third.val) == 12
    assert not third.val & second.train
    # Of an older checkpoint, only val is known to be unseen.
    assert run("a", "b", "c", parent=second._replace(record=None)).val == first.val


def test_a_batch_that_was_too_small_to_split_never_validates_later():
    first = run(dataset("a", train=range(8), val=[8, 9]))
    second = run("a", dataset("b", train=range(10, 19)), parent=first)
    third = run("a", dataset("b", train=range(10, 21)), parent=second)
    assert first.val == second.val == {8, 9} and third.val == {8, 9, 19, 20}
    assert run("a", "b", parent=third).val == third.val


def test_renamed_and_newly_split_images_are_known_by_their_content(notes):
    first = run(dataset("a", train=range(16), val=range(16, 20)))
    second = run(dataset("b", train=range(20, 30)), parent=first)
    third = run(dataset("merged", train=range(30)), parent=second)
    assert third.val == first.val | second.val
    assert (
        run(dataset("shuffled", train=range(14), val=range(14, 20)), parent=first).val == first.val
    )
    assert any("trained on 2 images of val" in note for note in notes)
    with pytest.raises(UserError, match="none can validate"):
        run(dataset("seen", train=range(16)), parent=first)


def test_model_labelled_images_validate_only_where_too_few_are_checked(notes):
    batch = dataset("batch", train=range(100, 130), unchecked=range(100, 130))
    own = dataset("own", train=range(50))
    assert run(batch, own).val == run(own).val
    assert run(dataset("split", train=range(4), val=[4, 5]), batch).val == {4, 5}
    assert len(val := run(dataset("dozen", train=range(12)), batch).val) == 6 and max(val) < 12
    assert not any("agreement" in note for note in notes)
    assert max(run(dataset("few", train=range(3)), batch).val) >= 100
    assert any("agreement" in note for note in notes)


def test_corrected_images_take_over_from_model_labelled_ones_unless_trained_on():
    first = run(dataset("a", train=range(20), unchecked=range(20)))
    second = run(dataset("a", train=range(32), unchecked=range(10)), parent=first)
    assert second.val and min(second.val) >= 10 and not second.val & first.train


def test_folds_keep_copies_together_and_spread_each_class():
    dataset("a", train=range(30), dogs=(3, 11, 29), unchecked=(27, 28))
    for seed in range(4):  # a copy that is neither equal to its photo nor next to it
        copy = Image.open(f"a/train/a_{seed + 5}.png").transpose(Image.FLIP_LEFT_RIGHT)
        copy.save(f"a/train/a_{seed + 20}.png")
    table = read_dataset("a").splits["train"]
    folds = deal_folds(table, 3)
    assert np.array_equal(folds[5:9], folds[20:24]) and set(folds[[3, 11, 29]]) == {0, 1, 2}
    assert np.flatnonzero(folds == NEVER).tolist() == [27, 28]
    assert np.ptp(np.bincount(folds[folds != NEVER])) <= 1
    with pytest.raises(UserError, match="24 different scenes"):
        deal_folds(table, 25)
