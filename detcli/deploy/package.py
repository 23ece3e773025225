"""The ONNX file: the letterbox before the network, NMS and calibration after it, and the card."""

from typing import Any

import msgspec
import onnx
from onnx import helper

from detcli import __version__
from detcli.deploy.resizing import letterbox_graph
from detcli.deploy.selection import candidates_graph, detections_graph
from detcli.inference.card import Card


def package(network: onnx.ModelProto, card: Card, with_nms: bool, resize: bool = False) -> bytes:
    """The whole file, around a traced `network`. Without `resize`, its caller does that."""
    before = letterbox_graph(card.preprocessing, resize)
    after = (detections_graph if with_nms else candidates_graph)(card, resize)
    # The images have the network's batch size, and unless they are resized its other sizes too.
    own, traced = (graph.input[0].type.tensor_type.shape.dim for graph in (before, network.graph))
    for axis in range(4 if card.preprocessing.shape and not resize else 1):
        own[axis].CopyFrom(traced[axis])
    parts = (before, network.graph, after)
    graph = helper.make_graph(
        [node for part in parts for node in part.node],
        "detcli",
        [*before.input, *after.input],
        after.output,
        [value for part in parts for value in part.initializer],
    )
    model = helper.make_model(
        graph,
        ir_version=network.ir_version,
        opset_imports=network.opset_import,
        producer_name="detcli",
        producer_version=__version__,
    )
    facts = {name: msgspec.json.encode(value).decode() for name, value in metadata(card).items()}
    helper.set_model_props(model, facts)
    return model.SerializeToString()


def metadata(card: Card) -> dict[str, Any]:
    """The card, and for other programs its main facts."""
    return {
        "card": card,
        "classes": card.classes,
        "size": card.preprocessing.size,
        "tile": card.preprocessing.tile,
        "pad": card.preprocessing.pad,
        "pixels": card.preprocessing.rule,
        "score": card.calibration.threshold,
        "nms": card.config.model.nms,
        "calibration": card.calibration,
    }
