"""What a rule of the plan goes by, and what it yields."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from detcli.config import DEFAULT, Config, flatten, load_config
from detcli.data.mirror import Mirrored
from detcli.data.table import Table
from detcli.engine.machine import Machine


class Choice(NamedTuple):
    """A value for a dotted key, and why."""

    key: str
    value: Any
    reason: str


class Facts(NamedTuple):
    """All but the config that rules have settled so far."""

    asked: Config
    train: Table  # a row per tile, if the run has tiles
    val: Table
    machine: Machine
    mirrored: Sequence[Mirrored]

    @property
    def core_seconds(self) -> float:
        """The work that a timed run has; else 0."""
        return 60 * (self.asked.train.minutes or 0) * self.machine.threads

    @property
    def free(self) -> bool:
        """Whether the plan may choose the model's parts."""
        return self.asked.model.context.optional and self.asked.train.start_from is None


def applied(config: Config, choices: Iterable[Choice]) -> Config:
    """The config with these values."""
    return load_config(None, {choice.key: choice.value for choice in choices}, config)


def unless_set(config: Config, values: dict[str, Any], reason: str) -> Iterator[Choice]:
    """Choices for those of the keys that are still as the default recipe has them."""
    own, recipe = flatten(config), flatten(load_config(DEFAULT))
    for key, value in values.items():
        if own.get(key) == recipe[key]:
            yield Choice(key, value, reason)
