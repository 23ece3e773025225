"""What the user docs of version 0.3 name in prose and tables is still there."""

import inspect
from pathlib import Path
from pkgutil import resolve_name

import typer
import yaml

import detcli.models  # registers the parts
from detcli import registry
from detcli.cli.main import app
from detcli.config import bundled_configs, load_config
from detcli.data.augment import resolve_augmentations

REFERENCE = Path(__file__).parents[1] / "fixtures/released-0.3/config.yaml"
PYTHON = {
    "detcli": "train evaluate load label export prune bench_model compare check_data convert_data "
    "UserError ops.nms ops.soft_nms",
    "detcli.api.nms": "bench_nms sweep_nms",
    "detcli.data.augment": "Sample.moved Context",
    "detcli.inference.detections": "Prediction.frame",
    "detcli.inference.predictor": "Predictor.predict Predictor.stream",
    "detcli.models.batch": "Objects",
    "detcli.models.heads.base": "Features DenseOutput",
    "detcli.models.losses.boxes": "BoxLoss",
}
OPTIONS = {
    "train": "--data --images --out --epochs --minutes --size --tile --from --teacher --unlabelled "
    "--resume --overwrite --devices --set",
    "eval": "--model --results --data --images --split --metric --iou --inclusive --max-dets "
    "--tile --size --out --report --devices --set",
    "predict": "--model --text --score --size --tile --out --no-draw --json --set",
    "label": "--model --text --score --tile --out",
    "export": "--model --out --int8 --no-nms",
    "bench": "--model --size --budget-ms",
}
CONFIGS = (
    "yolo_af accurate yolo_e2e yolox yolov3 retinanet fcos centernet faster_rcnn rt_detr detr "
    "d_fine"
)
SETTINGS = [
    *(f"model.nms.type={name}" for name in ("hard", "soft_linear", "soft_gaussian", "none")),
    "model.backbone.freeze=0",
    "model.backbone.freeze=16",
    "model.neck={type: pan}",
    "model.neck.levels=[4, 8, 16, 32]",
    "data.augment.flip=false",
    "data.rename.truck=car",
    "data.rename.truck=null",
    "train.precision=fp32",
]


def test_python_names():
    for module, names in PYTHON.items():
        for name in names.split():
            resolve_name(f"{module}:{name}")
    assert list(inspect.signature(detcli.ops.nms).parameters)[:4] == [
        "boxes",
        "scores",
        "iou",
        "labels",
    ]
    assert registry.AUGMENTATIONS.parts["flip"].traces_pieces


def test_command_line_options():
    commands = typer.main.get_command(app).commands
    for name, options in OPTIONS.items():
        known = {flag for one in commands[name].params for flag in (*one.opts, *one.secondary_opts)}
        assert set(options.split()) <= known, name


def test_configs_keys_and_parts():
    """Each still takes the value that the docs gave. An unknown one raises `UserError`."""
    assert set(CONFIGS.split()) <= bundled_configs().keys()
    reference = yaml.safe_load(REFERENCE.read_text())
    load_config(None, reference.pop("keys"))
    for setting in SETTINGS:
        resolve_augmentations(load_config(None, [setting]).data.augment)
    for kind, parts in reference.items():
        for name, options in parts.items():
            getattr(registry, kind).resolve({"type": name, **options}, kind)
    for head in ("coupled", "retina"):
        registry.HEADS.resolve({"type": head, "anchors": "auto"}, "model.head")
