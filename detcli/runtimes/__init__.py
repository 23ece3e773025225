"""Runtimes: what runs a model. Each gives a `Predictor`."""

from detcli.errors import UserError, suggest
from detcli.inference.onnx import OnnxDetector
from detcli.inference.predictor import Predictor
from detcli.runtimes import exports
from detcli.sources import Model

RUNTIMES = ("auto", "torch", "onnxruntime", "onnx")  # the last two are one


def start(model: Model, runtime: str = "auto") -> Predictor:
    """The model, ready to predict. `auto` takes the faster runtime for it on this machine."""
    if runtime == "torch":
        return in_torch(model)
    if runtime not in RUNTIMES:
        raise UserError(f"Unknown runtime '{runtime}'. {suggest(runtime, RUNTIMES)}")
    if runtime != "auto" or model.session is not None:
        return in_onnxruntime(model)
    file = exports.cached(model) if exports.pays(model.card.config) else None
    return Predictor(OnnxDetector(file), model.card) if file else in_torch(model)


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


def in_onnxruntime(model: Model) -> Predictor:
    """On the CPU: an ONNX file as it is, and a checkpoint through its export."""
    if not exports.allowed(model.card.config):
        raise UserError(
            "--set train.precision and --device have no effect in onnxruntime, which runs a model "
            "on the CPU as it was exported."
        )
    session = model.session or OnnxDetector(exports.cached(model) or exports.export(model))
    return Predictor(session.using(model.card), model.card)
