"""The typed schema of a config, and loading one with overrides."""

import copy
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import yaml
from msgspec import Meta, field

from detcli.errors import UserError, suggest
from detcli.files import PathLike, parse_yaml, read_text
from detcli.registry import Spec

Share = Annotated[float, Meta(ge=0, le=1)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]
Weight = Annotated[float, Meta(ge=0, le=1e9)]
Count = Annotated[int, Meta(ge=1, le=10**9)]
Whole = Annotated[int, Meta(ge=0, lt=2**32)]
Width = Annotated[int, Meta(ge=1, le=4096)]
Depth = Annotated[int, Meta(ge=0, le=32)]
Stride = Literal[4, 8, 16, 32, 64, 128]
Overrides = Mapping[str, Any] | Iterable[str]


class Section(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """A part of the config in which an unknown key is an error."""


class BackboneConfig(Section):
    name: Annotated[str, Meta(description="Any timm model that gives feature maps.")] = (
        "mobilenetv4_conv_small"
    )
    pretrained: Annotated[bool, Meta(description="Start from the weights on the hub.")] = True
    freeze: Annotated[
        Literal[0, 2, 4, 8, 16, 32],
        Meta(description="Pretrained layers up to this stride stay as they are; 0 trains all."),
    ] = 8


class ContextConfig(Section):
    name: Annotated[
        str | None,
        Meta(description="A frozen timm ViT whose tokens join the backbone's maps."),
    ] = None
    layers: Annotated[
        tuple[Count, ...], Meta(description="The blocks whose output is taken, counted from 1.")
    ] = (8, 10, 12)
    cell: Annotated[int, Meta(ge=8, le=64, description="Pixels per token, each way.")] = 16


class LossConfig(Section):
    classes: Annotated[Spec, Meta(description="The class loss.")] = field(
        name="class", default_factory=lambda: {"type": "bce"}
    )
    box: Annotated[Spec, Meta(description="The box loss.")] = field(
        default_factory=lambda: {"type": "ciou"}
    )
    distribution: Annotated[
        Weight, Meta(description="Weight of the distribution focal loss, for a head with bins.")
    ] = 0.5


class NmsConfig(Section):
    type: Annotated[
        Literal["hard", "soft_linear", "soft_gaussian", "none"],
        Meta(description="How overlapping detections are thinned out."),
    ] = "hard"
    iou: Annotated[Share, Meta(description="Overlap above which a box is suppressed.")] = 0.6
    sigma: Annotated[Positive, Meta(description="Width of the Gaussian decay.")] = 0.5
    agnostic: Annotated[bool, Meta(description="Let boxes of any class suppress each other.")] = (
        False
    )
    max_detections: Annotated[
        Count, Meta(description="Most detections per image; raised to suit crowded data.")
    ] = 300

    def make_room(self, objects: int) -> None:
        """Raise `max_detections` so that it does not bind on an image with this many objects."""
        self.max_detections = max(self.max_detections, 2 * objects)

    @property
    def candidates(self) -> int:
        """How many of an image's best detections NMS sees."""
        return self.max_detections if self.type == "none" else max(10 * self.max_detections, 3000)


class ModelConfig(Section):
    hub: Annotated[
        str | None,
        Meta(description="A whole detector, `hf:OWNER/NAME` or a folder, in place of the parts."),
    ] = None
    backbone: BackboneConfig = field(default_factory=BackboneConfig)
    context: ContextConfig = field(default_factory=ContextConfig)
    neck: Annotated[Spec, Meta(description="The neck.")] = field(
        default_factory=lambda: {"type": "fpn"}
    )
    head: Annotated[Spec, Meta(description="The head.")] = field(
        default_factory=lambda: {"type": "decoupled"}
    )
    assigner: Annotated[Spec, Meta(description="The assigner.")] = field(
        default_factory=lambda: {"type": "task_aligned"}
    )
    one_to_one: Annotated[
        bool, Meta(description="Add a copy of a dense head that learns to need no NMS.")
    ] = False
    refine: Annotated[
        bool, Meta(description="Give a dense head's best boxes a second look, for tighter sides.")
    ] = False
    vote: Annotated[
        bool, Meta(description="Move a dense head's best boxes to the mean of those like them.")
    ] = False
    mirror: Annotated[
        bool, Meta(description="A dense head also looks at each image's mirror image.")
    ] = False
    loss: LossConfig = field(default_factory=LossConfig)
    nms: NmsConfig = field(default_factory=NmsConfig)


class DataConfig(Section):
    path: Annotated[str, Meta(description="A dataset, or `demo` for the generated one.")] = "demo"
    images: Annotated[
        str | None, Meta(description="The folder of images, if they lie apart from the labels.")
    ] = None
    size: Annotated[
        Annotated[int, Meta(ge=32, le=8192)] | Literal["auto"],
        Meta(description="Images are resized to this longer side, in pixels."),
    ] = "auto"
    tile: Annotated[
        Whole,
        Meta(description="Larger images are also seen in tiles of this many pixels; 0 is off."),
    ] = 0
    unlabelled: Annotated[
        str | None, Meta(description="A folder of images for `train.teacher` to label.")
    ] = None
    start_size: Annotated[
        float,
        Meta(
            ge=0.25, le=1, description="Training starts at this share of `size`, and grows to it."
        ),
    ] = 0.6
    balance: Annotated[
        Annotated[float, Meta(ge=1, le=1000)],
        Meta(description="Images of rare classes are drawn up to this many times as often."),
    ] = 3.0
    rename: Annotated[
        dict[str, str | None],
        Meta(description="Maps a labelled class to another name, or to null to leave it out."),
    ] = {}
    augment: Annotated[
        dict[str, dict[str, Any] | bool | None],
        Meta(description="Augmentations in order, by name; `false` turns one off."),
    ] = field(default_factory=lambda: {"zoom": {}, "flip": {}})
    val_share: Annotated[
        float, Meta(gt=0, lt=1, description="Share held out when there is no `val` split.")
    ] = 0.2
    skip_bad_images: Annotated[
        bool, Meta(description="Leave out missing and corrupt images, and say so.")
    ] = False
    cache_gb: Annotated[Weight, Meta(description="Memory for decoded images.")] = 1.0
    features_gb: Annotated[
        Weight, Meta(description="Disk space for a frozen ViT's features, or a teacher's.")
    ] = 4.0
    token_dropout: Annotated[
        float, Meta(ge=0, le=0.9, description="Share of a cached ViT's channels hidden in a step.")
    ] = 0.0

    def __post_init__(self) -> None:
        if 0 < self.tile < 32:
            raise ValueError("A tile is at least 32 pixels, or 0 for none")


class TrainConfig(Section):
    epochs: Annotated[
        Count | Literal["auto"], Meta(description="Length of the run; `auto` follows the data.")
    ] = "auto"
    minutes: Annotated[
        Positive | None, Meta(description="Bounds the whole command, in place of `epochs`.")
    ] = None
    batch: Annotated[Count | Literal["auto"], Meta(description="Images per step and device.")] = (
        "auto"
    )
    lr: Annotated[
        Positive, Meta(description="AdamW's peak rate at 4 images a step; grows with their root.")
    ] = 3e-3
    backbone_lr: Annotated[
        Weight, Meta(description="A pretrained backbone's rate, as a share of `lr`.")
    ] = 0.06
    thaw: Annotated[
        Whole, Meta(description="A pretrained backbone starts to learn after this many images.")
    ] = 2500
    weight_decay: Annotated[Weight, Meta(description="Decay of weights, not of biases.")] = 0.02
    seed: Annotated[Whole, Meta(description="Seeds weights, batches and augmentation.")] = 0
    device: Annotated[str, Meta(description="`auto`, `cpu`, `cuda`, `cuda:1` or `mps`.")] = "auto"
    precision: Annotated[
        Literal["auto", "fp32", "bf16", "fp16"],
        Meta(description="`auto` mixes precision where the hardware gains from it."),
    ] = "auto"
    workers: Annotated[
        Whole | Literal["auto"], Meta(description="Processes or threads that make batches.")
    ] = "auto"
    compile: Annotated[bool, Meta(description="Run the network through `torch.compile`.")] = False
    patience: Annotated[
        Count | None, Meta(description="Stop after this many validations without a better AP.")
    ] = None
    save_minutes: Annotated[Positive, Meta(description="Within a long epoch, save this often.")] = (
        5.0
    )
    tensorboard: Annotated[bool, Meta(description="Also write TensorBoard events.")] = False
    start_from: Annotated[
        str | None, Meta(description="A model to fine-tune, as `--from` gives it.")
    ] = None
    teacher: Annotated[
        str | None, Meta(description="A model to learn from, as `--teacher` gives it.")
    ] = None
    prune: Annotated[
        Annotated[float, Meta(gt=0, lt=1)] | None,
        Meta(description="First cut the `start_from` model to this share of its FLOPs."),
    ] = None


class Config(Section):
    model: ModelConfig = field(default_factory=ModelConfig)
    data: DataConfig = field(default_factory=DataConfig)
    train: TrainConfig = field(default_factory=TrainConfig)


def bundled_configs() -> dict[str, Path]:
    """The configs that ship with detcli: inside the package in a wheel, beside it in a checkout."""
    inside = Path(__file__).parent / "configs"
    folder = inside if inside.is_dir() else inside.parents[1] / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def find_config(name: PathLike) -> Path:
    """The file for a path, a bundled config's name, or `configs/NAME.yaml` outside a checkout."""
    path, bundled = Path(name), bundled_configs()
    if path.is_file():
        return path
    if path.stem in bundled and path.parent in (Path(), Path("configs")):
        return bundled[path.stem]
    raise UserError(f"{name}: no such file or bundled config. {suggest(path.stem, bundled)}")


def load_config(
    name: PathLike | None, overrides: Overrides = (), base: Config | None = None
) -> Config:
    """The file's settings over `base` or the defaults, and then the dotted `overrides`."""
    tree = msgspec.to_builtins(base or Config())
    if name is not None:
        path = find_config(name)
        settings = parse_yaml(read_text(path), path) or {}
        if not isinstance(settings, dict):
            raise UserError(f"{path}: expected the sections model, data and train.")
        _merge(tree, settings)
        if isinstance(data := settings.get("data"), dict) and "augment" in data:
            tree["data"]["augment"] = data["augment"]  # a file lists all it wants, in its order
        _validate(tree, str(path))
    for key, value in parse_overrides(overrides).items():
        for part in reversed(key.split(".", 2 if key.startswith("data.rename.") else -1)):
            value = {part: value}
        _merge(tree, value)
        if key == "train.epochs" and value != {"train": {"epochs": "auto"}}:
            tree["train"]["minutes"] = None
    return _validate(tree, "Option")


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    """Turn `KEY=VALUE` strings into a mapping. Values are YAML; paths and class names are text."""
    if isinstance(overrides, Mapping):
        return dict(overrides)
    parsed: dict[str, Any] = {}
    for text in overrides:
        key, equals, value = (part.strip() for part in text.partition("="))
        if not equals or not key:
            raise UserError(f"--set {text}: expected KEY=VALUE, such as train.lr=1e-3.")
        literal = (
            key.startswith(("data.rename.", "data.path", "data.images", "data.unlabelled"))
            and value != "null"
        )
        parsed[key] = value if literal else parse_yaml(value, f"--set {key}")
    return parsed


def refuse_unused(overrides: Overrides, used: Iterable[str]) -> None:
    """Refuse an override that lies under none of the `used` keys."""
    for key in dotted(parse_overrides(overrides)):
        if not f"{key}.".startswith(tuple(f"{name}." for name in used)):
            load_config(None, overrides)  # a misspelt key gets its own message
            raise UserError(f"--set {key} has no effect here. What counts is: {', '.join(used)}.")


def dump_config(config: Config) -> str:
    """The config as YAML that `load_config` reads back."""
    return yaml.safe_dump(
        _plain(config), sort_keys=False, default_flow_style=None, allow_unicode=True
    )


def _merge(tree: dict[str, Any], settings: Mapping[str, Any]) -> None:
    for key, value in settings.items():
        old = tree.get(key)
        if not (isinstance(old, dict) and isinstance(value, Mapping)):
            tree[key] = copy.deepcopy(value)
        elif key != "nms" and value.get("type", old.get("type")) != old.get("type"):
            tree[key] = copy.deepcopy(dict(value))  # another part has other options
        else:
            _merge(old, value)


def _validate(tree: dict[str, Any], source: str) -> Config:
    try:
        return msgspec.convert(tree, Config, strict=False)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at `")
        keys = re.findall(r"\.(\w+)", place)
        if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", cause, re.DOTALL):
            section = msgspec.to_builtins(Config())
            for key in keys:
                section = section[key]
            name = ".".join([*keys, unknown[1]])
            raise UserError(
                f"{source}: unknown key '{name}'. {suggest(unknown[1], section)}"
            ) from None
        raise UserError(f"{source}: wrong value for '{'.'.join(keys)}'. {cause}.") from None


def flatten(config: Config) -> dict[str, Any]:
    """Each setting by its dotted key, as plain JSON values."""
    return dotted(_plain(config))


def dotted(tree: Mapping[str, Any]) -> dict[str, Any]:
    """The leaves of nested mappings, by their dotted keys."""
    leaves = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            leaves |= {f"{key}.{inner}": leaf for inner, leaf in dotted(value).items()}
        else:
            leaves[key] = value
    return leaves


def _plain(config: Config) -> Any:
    return msgspec.json.decode(msgspec.json.encode(config))  # tuples become lists
