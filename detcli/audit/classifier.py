"""The class of any box: ridge regression on its pooled features, which is solved in closed form."""

import numpy as np
import torch
from scipy.linalg import solve
from scipy.special import log_softmax

from detcli.audit.features import LAYERS, Maps

MOST_BOXES = 3000  # to learn from
AT_ONCE = 256  # boxes that are pooled: each has a weight for every cell of a map
RIDGE = 0.2
SHARPNESS = 8.0  # turns a fit to targets of 0 and 1 into logits
SHAPES = np.arange(-5, 4.1, 0.5)  # logarithms of a box's width, height and their ratio


def describe(maps: Maps, boxes: np.ndarray) -> np.ndarray:
    """(K, D) features of `xyxy` boxes (K, 4), which are given as shares of their image."""
    if len(boxes) > AT_ONCE:
        return np.vstack([describe(maps, half) for half in np.array_split(boxes, 2)])
    width = maps.tokens.shape[2] // len(LAYERS)
    grids = (
        (maps.tokens[..., width:], 1),
        (maps.tokens[..., :width], 2),  # the earliest block keeps most of the layout
        (maps.coarse, 3),
        (maps.fine[..., -64:], 3),  # the stride-8 map alone
    )
    sides = np.log((boxes[:, 2:] - boxes[:, :2]).clip(1e-3))
    shape = np.column_stack([sides, sides[:, 0] - sides[:, 1]])
    bumps = np.exp(-4 * (shape[..., None] - SHAPES) ** 2).reshape(len(boxes), 3 * len(SHAPES))
    return np.hstack([*(_pool(level, boxes, n) for level, n in grids), bumps], dtype=np.float32)


def examples(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Up to `MOST_BOXES` places in `labels` (M,), in order. Common classes are thinned first."""
    turns = np.zeros(len(labels))
    for label in np.unique(labels):
        turns[labels == label] = rng.permutation((labels == label).sum())
    return np.sort(np.argsort(turns, kind="stable")[:MOST_BOXES])


class Classifier:
    """One linear map for each of `folds`, from the `features` (M, D) of the other folds' boxes.

    `labels` and `fold` are (M,), and `used` (C,) marks the classes that the dataset has labels of.
    """

    def __init__(
        self,
        features: np.ndarray,
        labels: np.ndarray,
        fold: np.ndarray,
        folds: int,
        used: np.ndarray,
    ) -> None:
        self.mean = features.mean(0)
        self.scale = (features.std(0) + 0.05) * features.shape[1] ** 0.5
        features = (features - self.mean) / self.scale
        gram, targets = features @ features.T, np.eye(len(used), dtype=np.float32)[labels]
        gram[np.diag_indices(len(gram))] += RIDGE
        rests = fold != np.arange(folds)[:, None]
        self.priors = [targets[rest].sum(0) / max(rest.sum(), 1) for rest in rests]
        self.used = used
        self.weights = [
            features[rest].T
            @ solve(gram[np.ix_(rest, rest)], targets[rest] - prior, assume_a="pos")
            for rest, prior in zip(rests, self.priors)
        ]

    def log_probabilities(self, features: np.ndarray, fold: int) -> np.ndarray:
        """(K, C) for boxes of this fold. A class without any label gets -inf."""
        fit = (features - self.mean) / self.scale @ self.weights[fold] + self.priors[fold]
        return log_softmax(np.where(self.used, SHARPNESS * fit, -np.inf), 1)


def _pool(level: np.ndarray, boxes: np.ndarray, cells: int) -> np.ndarray:
    """(K, cells * cells * C) means of a map (h, w, C) over a grid on each box."""
    across, down = (
        _shares(boxes[:, axis], boxes[:, axis + 2], cells, level.shape[1 - axis]) for axis in (0, 1)
    )
    weights = (down[:, :, None, :, None] * across[:, None, :, None]).flatten(3)
    return (weights @ torch.from_numpy(level).float().flatten(0, 1)).flatten(1).numpy()


def _shares(low: np.ndarray, high: np.ndarray, cells: int, length: int) -> torch.Tensor:
    """(K, cells, length) how much of each cell of a box lies in each cell of the map."""
    step = length * (high - low)[:, None, None] / cells
    centres = length * low[:, None, None] + step * (np.arange(cells)[:, None] + 0.5)
    reach, edges = (step / 2).clip(0.5), np.arange(length)
    shares = (np.minimum(centres + reach, edges + 1) - np.maximum(centres - reach, edges)).clip(0)
    return torch.from_numpy(shares / shares.sum(2, keepdims=True)).float()
