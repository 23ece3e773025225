"""Dealing a dataset's images into folds, for cross-validation."""

import numpy as np

from detcli.data.repeats import earlier_copies
from detcli.data.split import enough_checked, scenes
from detcli.data.table import Table
from detcli.errors import UserError

NEVER = -1  # the fold of an image that is only trained on


def deal_folds(table: Table, count: int) -> np.ndarray:
    """(N,) each image's fold. It depends on the data alone, so that two recipes compare.

    A scene and its near copies share a fold, and each class is spread over as many folds as it
    can be. Model-labelled images get none if enough others hold objects.
    """
    dealt = ~table.model_labelled if enough_checked(table) else np.ones(len(table), bool)
    folds = np.full(len(table), NEVER)
    folds[dealt] = _deal(table.select_images(dealt), count)
    return folds


def _deal(table: Table, count: int) -> np.ndarray:
    copies = enumerate(earlier_copies(table).tolist())
    group = scenes(table, [(row, other) for row, other in copies if other >= 0])
    sizes = np.bincount(group)
    holds = np.zeros((len(sizes), len(table.classes)), bool)
    holds[table.classes_in(group)] = True
    if (different := holds.any(1).sum()) < count:
        raise UserError(
            f"The data has {different} different scenes with objects, too few for {count} folds. "
            "Lower --folds, or label more images."
        )
    # Scenes of rare classes go first, as they have the fewest choices; background goes last.
    rarity = np.where(holds, holds.sum(0), np.inf)
    shuffled = np.random.default_rng(0).permutation(len(sizes))
    folds, images = np.zeros(len(sizes), np.int64), np.zeros(count, np.int64)
    per_class = np.zeros((count, len(table.classes)), np.int64)  # images of such scenes, by fold
    for scene in np.lexsort((shuffled, -sizes, rarity.min(1))):
        rarest = per_class[:, rarity[scene].argmin()] if holds[scene].any() else images
        folds[scene] = fold = np.lexsort((images, rarest))[0]
        per_class[fold, holds[scene]] += sizes[scene]
        images[fold] += sizes[scene]
    return folds[group]
