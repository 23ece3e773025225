"""Parts by name. A part's keyword-only parameters are its options in a config."""

import functools
import inspect
from collections.abc import Callable, Mapping
from importlib.metadata import entry_points
from typing import Any, TypeVar, get_type_hints

import msgspec

from detcli.errors import UserError, suggest

Factory = TypeVar("Factory", bound=Callable[..., Any])
Spec = dict[str, Any]  # {"type": name, option: value, ...}


class Registry:
    """The parts of one kind, such as necks."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.parts: dict[str, Callable[..., Any]] = {}

    def register(self, name: str) -> Callable[[Factory], Factory]:
        """A decorator that makes a class or function available as `type: name`."""

        def add(factory: Factory) -> Factory:
            self.parts[name] = factory
            return factory

        return add

    def options(self, name: str) -> dict[str, tuple[Any, Any]]:
        """Each option of a part, with its type and its default."""
        factory = self.parts[name]
        function = factory.__init__ if isinstance(factory, type) else factory  # type: ignore[misc]
        hints = get_type_hints(function, include_extras=True)
        return {
            key: (hints.get(key, Any), parameter.default)
            for key, parameter in inspect.signature(function).parameters.items()
            if parameter.kind is parameter.KEYWORD_ONLY
        }

    def resolve(self, spec: Mapping[str, Any], where: str) -> Spec:
        """Check `spec` and fill in its defaults, so that a stored config outlives them."""
        name = str(spec.get("type", ""))
        if name not in self.parts:
            _load_plugins()
        if name not in self.parts:
            raise UserError(f"{where}: unknown {self.kind} '{name}'. {suggest(name, self.parts)}")
        options = self.options(name)
        for key in spec.keys() - {"type", *options}:
            raise UserError(
                f"{where}: '{name}' has no option '{key}'. {suggest(str(key), options)}"
            )
        resolved = {"type": name}
        for key, (hint, default) in options.items():
            if key not in spec and default is inspect.Parameter.empty:
                raise UserError(f"{where}: '{name}' needs the option '{key}'.")
            try:
                resolved[key] = msgspec.convert(spec.get(key, default), hint, strict=False)
            except msgspec.ValidationError as error:
                raise UserError(f"{where}.{key}: {error}.") from None
        return resolved

    def build(self, spec: Mapping[str, Any], *context: Any) -> Any:
        """Make the part that `spec` names. `context` fills its positional parameters."""
        options = self.resolve(spec, self.kind)
        return self.parts[options.pop("type")](*context, **options)


@functools.cache
def _load_plugins() -> None:
    """Import the installed packages that offer parts. A config never names what is imported."""
    for entry in entry_points(group="detcli.parts"):
        entry.load()


NECKS = Registry("neck")
HEADS = Registry("head")
ASSIGNERS = Registry("assigner")
CLASS_LOSSES = Registry("class loss")
BOX_LOSSES = Registry("box loss")
AUGMENTATIONS = Registry("augmentation")
