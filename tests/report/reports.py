"""Small datasets, detections and runs to write a report on."""

import msgspec
import numpy as np
from safetensors.numpy import save_file

from detcli.config import Config, DataConfig
from detcli.data.read import read_dataset
from detcli.inference.card import Card
from detcli.inference.preprocess import Preprocessing
from detcli.metrics.calibration import Calibration
from detcli.metrics.read import read_results
from tests.samples import write

A, B, C = ((x, 5, 20, 20) for x in (5, 35, 65))


def loaded(folder, truth, rows):
    table = read_dataset(write(folder / "t.json", truth)).splits["train"]
    return table, read_results(write(folder / "r.json", rows), table, "id", "id")


def untrained_run(folder, table, **data):
    """A run folder with a card and no network. Its calibration halves each logit."""
    card = Card(
        config=Config(data=DataConfig(**{"path": table.sources[0]} | data)),
        classes=table.classes,
        category_ids=table.category_ids,
        preprocessing=Preprocessing(64),
        calibration=Calibration((-20, 20), (-10, 10), threshold=0.5),
    )
    folder.mkdir(parents=True)
    metadata = {"card": msgspec.json.encode(card).decode()}
    save_file({"none": np.zeros(1)}, folder / "best.safetensors", metadata)
    return card
