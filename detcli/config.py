"""The typed schema of a config, and loading one with overrides.

The comment beside or above a key is its entry in docs/config.md.
"""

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
DEFAULT = "accurate"  # the bundled config that a run takes if it is given none
INFERENCE_KEYS = ("model.nms", "model.vote", "model.mirror")  # of `model`, these need no training
MissingLabels = Literal["auto", "background", "skip"]  # what an absent label file means
Overrides = Mapping[str, Any] | Iterable[str]


class Section(msgspec.Struct, forbid_unknown_fields=True, kw_only=True, frozen=True):
    """A part of the config. It is immutable, and an unknown key is an error."""


class BackboneConfig(Section, frozen=True):
    name: str = "mobilenetv4_conv_small"  # Any timm model that gives feature maps.
    pretrained: bool = True  # Start from the weights on the hub.
    # Pretrained layers up to this stride stay as they are; 0 trains all.
    freeze: Literal[0, 2, 4, 8, 16, 32] = 8
    # Also freeze depthwise kernels larger than 3 x 3, whose gradients are slow on a CPU.
    freeze_large_kernels: bool = False
    deepest: Literal[8, 16, 32] = 32  # A convolutional backbone is cut off after this stride.


class ContextConfig(Section, frozen=True):
    name: str | None = None  # A frozen timm ViT, which makes the backbone a hybrid.
    layers: tuple[Count, ...] = (8, 10, 12)  # The blocks whose output is taken, counted from 1.
    cell: Annotated[int, Meta(ge=8, le=64)] = 16  # Pixels per token, each way.
    optional: bool = False  # The plan may leave the ViT out, where it does not pay or does not fit.


class RefinerConfig(Section, frozen=True):
    rescore: bool = False  # Also predict how tight each box is, and scale its score by that.
    detail: bool = False  # Also read the backbone's map of stride 4.
    passes: Annotated[int, Meta(ge=1, le=8)] = 1  # How often a box is refined.
    boxes: Count = 300  # The most boxes per image that are refined; raised to suit crowded data.
    min_score: Share = 0.0  # Boxes of a lower raw score are not refined.
    peaks: bool = False  # Refine only the boxes that outscore their neighbours, which is faster.


class LossConfig(Section, frozen=True):
    classes: Spec = field(name="class", default_factory=lambda: {"type": "bce"})  # The class loss.
    box: Spec = field(default_factory=lambda: {"type": "ciou"})  # The box loss.
    distribution: Weight = 0.5  # Weight of the distribution focal loss (DFL).


class NmsConfig(Section, frozen=True):
    # How overlapping detections are thinned out.
    type: Literal["hard", "soft_linear", "soft_gaussian", "none"] = "hard"
    iou: Share = 0.6  # Overlap above which a box is suppressed.
    sigma: Positive = 0.5  # Width of the Gaussian decay.
    agnostic: bool = False  # Let boxes of any class suppress each other.
    max_detections: Count = 300  # Most detections per image; raised to suit crowded data.

    @property
    def is_soft(self) -> bool:
        """Whether it is Soft-NMS, which lowers scores and which ONNX lacks."""
        return self.type.startswith("soft")

    def room_for(self, objects: int) -> int:
        """A `max_detections` that does not bind on an image with this many objects."""
        return max(self.max_detections, 2 * objects)

    @property
    def candidates(self) -> int:
        """How many of an image's best detections NMS sees."""
        return self.max_detections if self.type == "none" else max(10 * self.max_detections, 3000)


class ModelConfig(Section, frozen=True):
    hub: str | None = None  # A whole detector, `hf:OWNER/NAME` or a folder, in place of the parts.
    backbone: BackboneConfig = field(default_factory=BackboneConfig)
    context: ContextConfig = field(default_factory=ContextConfig)
    neck: Spec = field(default_factory=lambda: {"type": "fpn"})  # The neck.
    head: Spec = field(default_factory=lambda: {"type": "decoupled"})  # The head.
    assigner: Spec = field(default_factory=lambda: {"type": "task_aligned"})  # The assigner.
    one_to_one: bool = False  # Add a one-to-one copy of a dense head, which needs no NMS.
    refine: bool = False  # Refine the sides of a dense head's best boxes.
    refiner: RefinerConfig = field(default_factory=RefinerConfig)
    vote: bool = False  # Box voting: average the overlapping boxes of a class.
    mirror: bool = False  # Flip test-time augmentation (TTA).
    loss: LossConfig = field(default_factory=LossConfig)
    nms: NmsConfig = field(default_factory=NmsConfig)

    @property
    def reads_detail(self) -> bool:
        """Whether a refiner reads the backbone's map of stride 4."""
        return self.refine and self.refiner.detail

    @property
    def parts(self) -> str:
        """What it is made of, in short."""
        return self.hub or f"{self.backbone.name}, {self.neck['type']}, {self.head['type']}"


class DataConfig(Section, frozen=True):
    path: str | list[str] = "demo"  # A dataset or several, or `demo` for the generated one.
    images: str | None = None  # The folder of images, if they lie apart from the labels.
    # Images are resized to this longer side, in pixels.
    size: Annotated[int, Meta(ge=32, le=8192)] | Literal["auto"] = "auto"
    tile: Whole = 0  # Larger images are also seen in tiles of this many pixels; 0 is off.
    # Train on crops of this many pixels, or as many as an object needs; 0 takes whole images.
    crop: Annotated[int, Meta(ge=0, le=8192)] | Literal["auto"] = 0
    unlabelled: str | None = None  # A folder of images for the teacher to pseudo-label.
    # Training starts at this share of `size`, and grows to it.
    start_size: Annotated[float, Meta(ge=0.25, le=1)] = 0.6
    # Images of rare classes are drawn up to this many times as often.
    balance: Annotated[float, Meta(ge=1, le=1000)] = 3.0
    # Maps a labelled class to another name, or to null to leave it out.
    rename: dict[str, str | None] = {}
    # Augmentations in order, by name; `false` turns one off.
    augment: dict[str, dict[str, Any] | bool | None] = field(
        default_factory=lambda: {"zoom": {}, "flip": {}}
    )
    # Share held out when there is no `val` split.
    val_share: Annotated[float, Meta(gt=0, lt=1)] = 0.2
    # Whether an image without a label file is background, or is left out as unlabelled.
    missing_labels: MissingLabels = "auto"
    keep_leaks: bool = False  # Train on copies of val images too, as in a test of overfitting.
    skip_bad_images: bool = False  # Leave out missing and corrupt images, and say so.
    cache_gb: Weight = 1.0  # Memory for decoded images.
    features_gb: Weight = 4.0  # Disk space for a frozen ViT's features, or a teacher's.
    # Channel dropout on a ViT's cached tokens.
    token_dropout: Annotated[float, Meta(ge=0, le=0.9)] = 0.0

    def __post_init__(self) -> None:
        if 0 < self.tile < 32:
            raise ValueError("A tile is at least 32 pixels, or 0 for none")

    @property
    def paths(self) -> list[str]:
        """`path` as a list."""
        return [self.path] if isinstance(self.path, str) else self.path

    @property
    def name(self) -> str:
        """A short name for the data, for naming outputs."""
        paths = map(Path, self.paths[:3])
        return "+".join(p.parent.name if p.suffix in (".yaml", ".yml") else p.stem for p in paths)


class TrainConfig(Section, frozen=True):
    epochs: Count | Literal["auto"] = "auto"  # Length of the run; `auto` follows the data.
    minutes: Positive | None = None  # Bounds the whole command, in place of `epochs`.
    budget_ms: Positive | None = None  # The model must predict within this time, on this machine.
    batch: Count | Literal["auto"] = "auto"  # Images per step and device.
    lr: Positive = 0.003  # AdamW's peak rate at 4 images a step; grows with their root.
    backbone_lr: Weight = 0.06  # A pretrained backbone's rate, as a share of `lr`.
    centre: bool = False  # Keep steps from shifting the outputs of a pretrained convolution.
    thaw: Whole = 2500  # A pretrained backbone starts to learn after this many images.
    weight_decay: Weight = 0.02  # Decay of weights, not of biases.
    seed: Whole = 0  # Seeds weights, batches and augmentation.
    device: str = "auto"  # `auto`, `cpu`, `cuda`, `cuda:1` or `mps`.
    # `auto` mixes precision where the hardware gains from it.
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    workers: Whole | Literal["auto"] = "auto"  # Processes or threads that make batches.
    compile: bool = False  # Run the network through `torch.compile`.
    patience: Count | None = None  # Stop after this many validations without a better AP.
    save_minutes: Positive = 5.0  # Within a long epoch, save this often.
    tensorboard: bool = False  # Also write TensorBoard events.
    start_from: str | None = None  # A model to fine-tune, as `--from` gives it.
    teacher: str | None = None  # A model to distil, as `--teacher` gives it.
    # First cut the `start_from` model to this share of its FLOPs.
    prune: Annotated[float, Meta(gt=0, lt=1)] | None = None


class Config(Section, frozen=True):
    model: ModelConfig = field(default_factory=ModelConfig)
    data: DataConfig = field(default_factory=DataConfig)
    train: TrainConfig = field(default_factory=TrainConfig)

    def for_inference(self) -> "Config":
        """Without the device or the 16-bit precision of training, which this machine may lack."""
        precision = "fp32" if self.train.precision == "fp32" else "auto"
        return load_config(None, {"train.device": "auto", "train.precision": precision}, self)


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
    leaves: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            leaves |= {f"{key}.{inner}": leaf for inner, leaf in dotted(value).items()}
        else:
            leaves[key] = value
    return leaves


def _plain(config: Config) -> Any:
    return msgspec.json.decode(msgspec.json.encode(config))  # tuples become lists
