"""A hub model's files, on the hub or in a folder, and what they say."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers
from safetensors import SafetensorError

from detcli.config import Config, ModelConfig, NmsConfig
from detcli.errors import UserError
from detcli.files import read_json, read_text
from detcli.inference.card import HUB, Card, HubNetwork, Origin
from detcli.inference.preprocess import Preprocessing
from detcli.metrics.calibration import Calibration
from detcli.models.hub.families import family_of, network_class, side_multiple
from detcli.models.pretrained import hub_file, hub_folder

FILES = ("config.json", "*processor_config.json", "README.md", "model*.safetensors")
TOKENIZER = ("tokenizer*.json", "vocab.*", "merges.txt", "*_tokens*.json")
UNUSED = "N/A"  # the name of the COCO ids that have no class
OTHERWISE = "Check the name; for a gated model, accept its terms and run `hf auth login`."


class HubSource:
    """`name` is `hf:OWNER/NAME` or a folder."""

    def __init__(self, name: str) -> None:
        self.name, repository = name, name.removeprefix(HUB)
        self.folder = Path(repository).expanduser()
        remote = name.startswith(HUB)
        if remote and not re.fullmatch(r"[\w.-]+/[\w.-]+", repository):
            raise UserError(f"{name}: expected {HUB}OWNER/NAME, or a folder without the {HUB}")
        # The config comes first, so that another kind of model is refused unfetched.
        config = hub_file(repository, FILES[0], OTHERWISE) if remote else self.folder / FILES[0]
        self.config: dict[str, Any] = read_json(config, dict[str, Any])
        self.family = family_of(self.config, name)
        if remote:
            patterns = FILES + TOKENIZER * self.family.takes_text
            self.folder = hub_folder(repository, patterns, self._lacks, OTHERWISE)
        if lacking := self._lacks(self.folder):
            raise UserError(f"{name} has no {lacking}. detcli never loads a pickle such as .bin.")

    @cached_property
    def origin(self) -> Origin:
        """Its name, and the licence that its model card states."""
        card = self.folder / "README.md"
        found = card.is_file() and re.search(r"(?m)^license:\s*['\"]?([\w.-]+)", read_text(card))
        return Origin(self.name.removeprefix(HUB), found[1] if found else "not stated")

    @cached_property
    def classes(self) -> dict[int, str]:
        """The name of each output that stands for a class."""
        names = self._parsed[1].id2label
        first = {name: index for index, name in sorted(names.items(), reverse=True)}
        return {
            index: name if first[name] == index else f"{name} ({index})"
            for index, name in sorted(names.items())
            if name != UNUSED
        }

    @cached_property
    def network(self) -> HubNetwork:
        """What a checkpoint needs to rebuild it."""
        processor = self._processor
        if not processor.do_normalize:
            return HubNetwork(self.config, [0.0] * 3, [1.0] * 3)
        return HubNetwork(self.config, list(processor.image_mean), list(processor.image_std))

    def card(self) -> Card:
        """The card of the model as it is. One that takes text has no classes yet."""
        classes = {} if self.family.takes_text else self.classes
        return Card(
            config=Config(model=ModelConfig(hub=self.name, nms=NmsConfig(type="none"))),
            classes=list(classes.values()),
            category_ids=list(classes),
            preprocessing=self._preprocessing(),
            calibration=Calibration(threshold=self.family.threshold),
            pretrained=self.origin,
            hub=self.network,
        )

    def load(self) -> Any:
        """transformers' model, with its weights."""
        kind, config = self._parsed
        weights: dict[str, torch.Tensor] = {}
        try:
            for file in sorted(self.folder.glob(FILES[-1])):
                weights |= safetensors.torch.load_file(file)
        except SafetensorError as error:
            raise UserError(f"{file}: not a whole safetensors file ({error}).") from None
        # Given the tensors, transformers opens no file, and still renames those of older versions.
        transformers.logging.disable_progress_bar()
        options = {"dtype": torch.float32, "ignore_mismatched_sizes": True}
        network, report = kind.from_pretrained(
            None, config=config, state_dict=weights, output_loading_info=True, **options
        )
        if unfit := sorted(map(str, [*report["missing_keys"], *report["mismatched_keys"]])):
            raise UserError(f"{self.name}: the weights do not fit its config, as at {unfit[0]}.")
        return network

    def tokenizer(self) -> Any:
        """transformers' tokenizer."""
        return self._auto(transformers.AutoTokenizer)

    @cached_property
    def _parsed(self) -> tuple[Any, Any]:
        return network_class(self.config, self.name)

    @cached_property
    def _processor(self) -> Any:
        return self._auto(transformers.AutoImageProcessor)

    def _auto(self, kind: Any) -> Any:
        try:
            return kind.from_pretrained(self.folder, trust_remote_code=False, local_files_only=True)
        except (OSError, ValueError) as error:
            raise UserError(f"{self.name}: {str(error).partition('. ')[0]}.") from None

    def _preprocessing(self) -> Preprocessing:
        """As its own image processor resizes and pads."""
        size, kind = self._processor.size, type(self._processor).__name__
        multiple = side_multiple(self._parsed[1])
        resample = None if "RfDetr" in kind else int(self._processor.resample)  # no antialiasing
        if "Owlv2" in kind:
            return Preprocessing(size["height"], multiple, square="padded", pad=0, filter=resample)
        if size.get("height") or multiple > 1:
            side = size.get("height") or size.get("shortest_edge") or size["max_height"]
            return Preprocessing(side, multiple, square="stretched", filter=resample)
        shorter = size.get("shortest_edge")
        longer = size.get("longest_edge") or size.get("max_height") or 2 * shorter
        return Preprocessing(longer, 1, shorter=shorter, filter=resample)

    def _lacks(self, folder: Path) -> str | None:
        """The first file that is needed, and not there."""
        shards = [file.stem for file in folder.glob(FILES[-1])]
        if not shards or ("-of-" in shards[0] and not shards[0].endswith(f"{len(shards):05}")):
            return "model.safetensors"
        needed = ["preprocessor_config.json"] * (not (folder / "processor_config.json").exists())
        if self.family.takes_text:
            needed += ["tokenizer.json"] * (not any(folder.glob("vocab.*")))
        return next((name for name in needed if not (folder / name).exists()), None)
