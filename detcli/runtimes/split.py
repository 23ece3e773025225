"""A checkpoint's export with its features computed in OpenVINO, and the rest in onnxruntime.

OpenVINO is the faster where the CPU computes in 16 bits. Those cannot hold a coordinate, so
decoding the boxes and all that follows stay in float32, as they do in torch.
"""

import threading

import numpy as np
import onnx
from onnx import helper

from detcli.deploy.graphs import downstream, keep_only, reads, upstream
from detcli.inference.exported import Arrays
from detcli.inference.onnx import OnnxDetector
from detcli.inference.openvino import Compiled, read_onnx

CHOICES = {"TopK", "NonZero", "NonMaxSuppression"}  # what follows one of these works on boxes
ACTIVATIONS = {"Relu", "Sigmoid", "Mul", "Cast"}


class SplitDetector(OnnxDetector):
    """Made from an ONNX file that takes letterboxed images. If `exact`, it is all in float32.
    It is compiled for each of the first `shapes` that it meets."""

    runtime = "openvino"

    def __init__(self, content: bytes, exact: bool, shapes: int) -> None:
        first, second = onnx.load_from_string(content), onnx.load_from_string(content)
        self.maps = _split(first.graph, second.graph)
        self.model, self.exact, self.shapes = read_onnx(first.SerializeToString()), exact, shapes
        self.compiled, self.lock = dict[tuple[int, ...] | None, Compiled](), threading.Lock()
        for name, value in zip(self.maps, self.model.outputs):
            kind = helper.np_dtype_to_tensor_dtype(value.element_type.to_dtype())
            shape = [axis.get_length() if axis.is_static else None for axis in value.partial_shape]
            second.graph.input.append(helper.make_tensor_value_info(name, kind, shape))
        super().__init__(second.SerializeToString())

    def run(self, inputs: Arrays, outputs: list[str]) -> list[np.ndarray]:
        images = inputs["images"]
        maps = self._compiled_for(images.shape).run({"images": images}, self.maps)
        return super().run(inputs | dict(zip(self.maps, maps)), outputs)

    def _compiled_for(self, shape: tuple[int, ...]) -> Compiled:
        """The first shapes that come get their own. Later ones share one that takes any shape."""
        with self.lock:
            key = shape if shape in self.compiled or len(self.compiled) < self.shapes else None
            if key not in self.compiled:
                model = self.model.clone()
                if key is not None:
                    model.reshape(list(key))
                self.compiled[key] = Compiled(model, self.exact)
            return self.compiled[key]


def _split(first: onnx.GraphProto, second: onnx.GraphProto) -> list[str]:
    """Cut two copies of a graph down to its halves. Returns the values that pass between them."""
    features = _features(first)
    maps = set(features)
    # Of some maps the second half needs only the shape, which is less to copy.
    features |= {n.output[0] for n in first.node if n.op_type == "Shape" and n.input[0] in features}
    rest = upstream(second, (value.name for value in second.output), given=features)
    passed = sorted(features.intersection(name for node in rest for name in reads(node)))
    nodes = upstream(first, passed)
    # OpenVINO computes with channels last, and takes longer to undo that than to convolve.
    for index, name in enumerate(passed):
        if name in maps:
            passed[index] = turned = f"{name}_channels_last"
            nodes.append(helper.make_node("Transpose", [name], [turned], perm=[0, 2, 3, 1]))
            rest.insert(0, helper.make_node("Transpose", [turned], [name], perm=[0, 3, 1, 2]))
    keep_only(second, rest)
    keep_only(first, nodes)
    del first.input[1:], first.output[:]
    first.output.extend(map(helper.make_empty_tensor_value_info, passed))
    return passed


def _features(graph: onnx.GraphProto) -> set[str]:
    """The values up to the last convolutions of whole maps, and their activations."""
    on_boxes = downstream(graph, CHOICES)
    dense = [n.output[0] for n in graph.node if n.op_type == "Conv" and n.input[0] not in on_boxes]
    features = {name for node in upstream(graph, dense) for name in node.output}
    features &= downstream(graph, {"Conv"})
    for node in graph.node:
        if node.op_type in ACTIVATIONS and features.issuperset(node.input):
            features.update(node.output)
    return features
