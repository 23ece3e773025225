"""Making every shape in a graph a constant, as TensorRT, NPUs and WebGPU want them."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference

from detcli.deploy.graphs import keep_only, upstream
from detcli.errors import UserError
from detcli.inference.onnx import onnxruntime

# Control flow, and the operators whose output's shape depends on their input's values.
DYNAMIC = {"If", "Loop", "Scan", "NonZero", "NonMaxSuppression", "Compress", "Unique"}


def freeze(content: bytes) -> bytes:
    """An ONNX file whose input has a fixed shape, with all that follows from it worked out."""
    model = onnx.load_from_string(content)
    frozen = _folded(model)
    if left := sorted(DYNAMIC & {node.op_type for node in frozen.graph.node}):
        raise UserError(
            f"This model's shapes depend on what it finds ({', '.join(left)}), so they cannot be "
            "fixed. Export it with --format onnx."
        )
    if picks := [node for node in frozen.graph.node if node.op_type == "TopK"]:
        _fix_counts(frozen, picks)
        frozen = _folded(frozen)
    # onnxruntime lists every domain that it knows, which other readers would take as needed.
    frozen.ClearField("opset_import")
    frozen.opset_import.extend(model.opset_import)
    frozen.graph.ClearField("value_info")
    return shape_inference.infer_shapes(frozen).SerializeToString()


def _fix_counts(model: onnx.ModelProto, picks: list[onnx.NodeProto]) -> None:
    """The k of a top-k is traced as a count of all boxes. One run shows what it always is."""
    graph, probe = model.graph, onnx.ModelProto()
    probe.CopyFrom(model)
    names = [node.input[1] for node in picks]
    probe.graph.output.extend(map(helper.make_empty_tensor_value_info, set(names)))
    session = onnxruntime.InferenceSession(probe.SerializeToString())
    (images,) = session.get_inputs()
    counts = session.run(names, {images.name: np.zeros(images.shape, np.uint8)})
    for node, count in zip(picks, counts):
        node.input[1] = f"{node.output[0]}_count"
        graph.initializer.append(numpy_helper.from_array(count, node.input[1]))
    keep_only(graph, upstream(graph, (value.name for value in graph.output)))


def _folded(model: onnx.ModelProto) -> onnx.ModelProto:
    """At its basic level, onnxruntime folds constants and adds no operators of its own."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(file := Path(folder, "folded.onnx"))
        # That fusion would merge the batch's axis into another, where ncnn cannot find it again.
        content, unfused = model.SerializeToString(), ["MatMulAddFusion"]
        try:
            onnxruntime.InferenceSession(content, options, disabled_optimizers=unfused)
        except Exception as error:  # onnxruntime's errors share no other base class
            raise UserError(f"A part of this model does not run as ONNX: {error}") from None
        return onnx.load(file)
