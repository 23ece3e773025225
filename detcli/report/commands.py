"""The commands that a report offers, as words. Paths are absolute, so they run in any folder."""

import json
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from detcli.config import DataConfig, flatten
from detcli.data.demo import DEMO_SETS
from detcli.data.split_names import split_named
from detcli.data.table import Table
from detcli.inference.card import Card, read_card
from detcli.report.plots import History

LEAST_MINUTES, USUAL_MINUTES = 10, 30
PICK = "100"  # photos for one round of labelling


class Blank(NamedTuple):
    """A word that the report cannot know, with a field on the page to fill it in."""

    title: str
    value: str


Words = list[str | Blank]
PHOTOS = Blank("Folder of new photos", "PHOTOS")


@dataclass(frozen=True)
class Commands:
    """What the commands are about."""

    scored: DataConfig
    trained: DataConfig  # never the scored data in its place, which may be a test set
    guessed: bool  # whether the dataset's path is a guess
    model: str | None  # a run, checkpoint or ONNX file
    size: int | None  # the image size of a model that can be trained on
    settings: Words  # with which the model was scored, where they are not its own
    minutes: int  # for a longer run
    example: Blank  # what to predict on
    budget_ms: float | None  # that the model was trained for

    @staticmethod
    def of(title: str, table: Table, card: Card | None, history: History) -> "Commands":
        """For the report on `title`: a run folder, a model or a results file."""
        path = Path(_absolute(title))
        checkpoint = path / "best.safetensors" if path.is_dir() else path
        scored = trained = card.config.data if card else DataConfig(path=_dataset_of(table))
        model, size, spent, settings = None, None, None, []
        if card and checkpoint.is_file():
            model, spent = str(path), card.config.train.minutes
            if checkpoint.suffix.lower() != ".onnx":
                own = read_card(checkpoint)
                trained, size = own.config.data, own.preprocessing.size
                settings = _settings(card, own)
        if history and (seconds := history[-1].get("seconds")):
            spent = seconds / 60
        minutes = max(5 * math.ceil(2 * spent / 5), LEAST_MINUTES) if spent else USUAL_MINUTES
        image = next(map(_absolute, filter(None, table.files)), PHOTOS.value)
        example = Blank("Images or video to predict on", image)
        budget = card.config.train.budget_ms if card else None
        return Commands(
            scored, trained, card is None, model, size, settings, minutes, example, budget
        )

    def train(self, size: int | None = None) -> Words:
        """Train the most accurate model that a longer run allows, at `size` or in budget."""
        words: Words = ["detcli", "train", *self._training()]
        if size:
            return [*words, "--size", str(size)]
        return [*words, "--budget-ms", f"{self.budget_ms:g}"] if self.budget_ms else words

    def cross_validate(self) -> Words:
        """Score on every image."""
        return ["detcli", "cross-validate", *self._training()]

    def train_on(self) -> Words:
        """Go on from the model's weights, if it has any to train."""
        if not (self.model and self.size):
            return self.train()
        return [*self.train(self.size), "--from", self.model]

    def check(self) -> Words:
        """Draw the labels on their images."""
        return self._on_data("check", self.trained, "sheet.jpg")

    def audit(self) -> Words:
        """Look for bad labels in every split."""
        return self._on_data("audit", self.scored, f"audit-{self.scored.name}")

    def label(self) -> Words:
        """Let the model pick and label new photos. Without a model, train one first."""
        if not self.model:
            return self.train()
        out = f"labelled-{self.trained.name}"
        return ["detcli", "label", PHOTOS, "--model", self.model, "--pick", PICK, "--out", out]

    def tune_nms(self) -> Words:
        """Try NMS settings. Those of an ONNX file or another tool are out of reach."""
        if not (self.model and self.size):
            return self.train()
        return ["detcli", "nms-bench", "--model", self.model]

    def predict(self) -> Words:
        """Run the model as it was scored; empty without a model."""
        if not self.model:
            return []
        return ["detcli", "predict", self.example, "--model", self.model, *self.settings]

    def _on_data(self, command: str, data: DataConfig, out: str) -> Words:
        words: Words = ["detcli", "data", command, *self._data(data), "--out", out]
        if data.missing_labels != "auto":
            words += ["--missing-labels", data.missing_labels]
        return words

    def _training(self) -> Words:
        """The time to take, and the data as the run read it."""
        data = self.trained
        words: Words = [*self._data(data, "--data"), "--minutes", str(self.minutes)]
        if data.tile:
            words += ["--tile", str(data.tile)]
        for key in ("rename", "missing_labels", "skip_bad_images"):
            if (value := getattr(data, key)) != getattr(DataConfig(), key):
                words += ["--set", f"data.{key}={json.dumps(value, ensure_ascii=False)}"]
        return words

    def _data(self, data: DataConfig, *option: str) -> Words:
        """The dataset's paths, each after the `option` if there is one, and its images."""
        words: Words = []
        for path in data.paths:
            if self.guessed:
                words += [*option, Blank("Dataset", path)]
            else:
                words += [*option, path if path in DEMO_SETS else _absolute(path)]
        return [*words, "--images", _absolute(data.images)] if data.images else words


def _settings(scored: Card, own: Card) -> Words:
    """The options that turn a model's `own` card into the one that it was `scored` with."""
    words: Words = []
    for option in ("size", "tile"):
        if (value := getattr(scored.preprocessing, option)) != getattr(own.preprocessing, option):
            words += [f"--{option}", str(value)]
    stored = flatten(own.config)
    for key, value in flatten(scored.config).items():
        # Scoring raises `max_detections` by itself, which no threshold depends on.
        if key.startswith("model.") and "max_detections" not in key and value != stored.get(key):
            words += ["--set", f"{key}={json.dumps(value)}"]
    return words


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _dataset_of(table: Table) -> str:
    """The likeliest path of the whole dataset: its one file of labels, unless that is one split's;
    else the folder that holds both labels and images, or the one above if that is a split's."""
    sources = set(map(_absolute, set(table.sources)))
    first = Path(min(sources))
    if len(sources) == 1 and not (split_named(first.stem) or split_named(first.parent.name)):
        return str(first)
    root = Path(os.path.commonpath([*sources, *map(_absolute, filter(None, table.files))]))
    if root != first and root not in first.parents[:3]:
        return "DATA"  # the images lie far from the labels
    return str(root.parent if root.is_dir() and split_named(root.name) else root)
