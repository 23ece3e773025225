"""Runtimes: what runs a model. Each gives a `Predictor`."""

from detcli.errors import UserError, suggest
from detcli.inference.exported import ExportedDetector, require
from detcli.inference.onnx import OnnxDetector
from detcli.inference.predictor import Predictor
from detcli.runtimes import exports, race
from detcli.sources import Model

RUNTIMES = ("auto", "torch", "onnxruntime", "onnx", "openvino", "ncnn")


def start(model: Model, runtime: str = "auto") -> Predictor:
    """The model, ready to predict. `auto` takes the fastest runtime for it on this machine."""
    if runtime == "torch":
        return in_torch(model)
    if runtime not in RUNTIMES:
        raise UserError(f"Unknown runtime '{runtime}'. {suggest(runtime, RUNTIMES)}")
    card = model.card
    if runtime != "auto" or model.session is not None:
        detector = _exported(model, "onnxruntime" if runtime == "onnx" else runtime)
        return Predictor(detector.using(card), card)
    if exports.pays(card.config) and (file := exports.cached(model)):
        return Predictor(race.remembered_fastest(file, card.config), card)
    return in_torch(model)


def for_timing(model: Model) -> Predictor:
    """In the runtime that `start` would take, but neither checked nor cached, so that the model
    may be untrained. `sources.InMemory` makes a `Model` of a detector."""
    card = model.card
    if not exports.pays(card.config):
        return in_torch(model)
    return Predictor(race.fastest(exports.unchecked(model), card.config), card)


def in_torch(model: Model, precision: str | None = None) -> Predictor:
    """On the config's device, and by default in its precision."""
    from detcli.models.folding import fold_for_good
    from detcli.models.wrappers import for_inference
    from detcli.runtimes.device import inference_batch, pick_device, place

    config, size = model.card.config, model.card.preprocessing.size
    device = pick_device(config.train.device)
    detector = place(fold_for_good(model.detector()), device, precision or config.train.precision)
    return Predictor(
        for_inference(detector, config.model), model.card, inference_batch(device, size)
    )


def _exported(model: Model, runtime: str) -> ExportedDetector:
    """On the CPU: an export as it is, and a checkpoint through its export."""
    own = model.session
    if not exports.allowed(model.card.config):
        raise UserError(
            "--set train.precision and --device have no effect in "
            f"{own.runtime if own else runtime}, which runs a model on the CPU as it was exported."
        )
    if own is not None:
        if runtime not in ("auto", own.runtime):
            raise UserError(f"{model.name} runs in {own.runtime} only. Leave out --runtime.")
        return own
    if runtime == "ncnn":
        raise UserError("ncnn runs its own exports. Make one: detcli export --format ncnn")
    if runtime == "openvino":
        require("openvino", "openvino")
        model.require_native()
    file = exports.cached(model)
    content = file.read_bytes() if file else exports.export(model)
    if runtime == "openvino":
        return race.with_openvino(content, model.card.config)
    return OnnxDetector(content)
