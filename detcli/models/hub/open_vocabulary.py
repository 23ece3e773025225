"""OWL-ViT, OWLv2 and Grounding DINO: detectors whose classes are any phrases."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.nn import functional as F

from detcli.config import NmsConfig
from detcli.errors import UserError
from detcli.models.hub.base import HubDetector, best_class_only
from detcli.models.hub.source import HubSource


class Owl(HubDetector):
    """The phrases are encoded once, and the text tower is then let go."""

    queries: Tensor

    def __init__(self, source: HubSource, nms: NmsConfig, phrases: list[str]) -> None:
        super().__init__(source.load(), source.network, nms)
        towers, tokenizer = (
            getattr(self.network, self.network.config.model_type),
            source.tokenizer(),
        )
        room = self.network.config.text_config.max_position_embeddings
        texts = list(map(_spoken, phrases))
        for phrase, tokens in zip(phrases, tokenizer(texts)["input_ids"]):
            _check_length(phrase, len(tokens), room)
        tokens = tokenizer(texts, padding="max_length", max_length=room, return_tensors="pt")
        with torch.no_grad():
            pooled = towers.text_model(tokens["input_ids"], tokens["attention_mask"]).pooler_output
            self.register_buffer("queries", towers.text_projection(pooled)[None])
        del towers.text_model
        self.trained_at = (self.network.config.vision_config.image_size,) * 2

    def outputs(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        resized = inputs.shape[2:] != self.trained_at
        grid = self.network.image_embedder(inputs, resized)[0]
        patches = grid.flatten(1, 2)
        logits = self.network.class_predictor(patches, self.queries)[0]
        boxes = self.network.box_predictor(patches, grid, resized)
        return boxes, best_class_only(logits.sigmoid())

    def feature_map(self, images: Tensor) -> Tensor:
        resized = images.shape[1:3] != self.trained_at
        return self.network.image_embedder(self.inputs(images), resized)[0]


class GroundingDino(HubDetector):
    """Text and image meet in every layer, so each image is run once per caption of phrases.

    A phrase scores as its best token.
    """

    traces_any_shape = False  # its Swin backbone branches on the image's size

    def __init__(self, source: HubSource, nms: NmsConfig, phrases: list[str]) -> None:
        super().__init__(source.load(), source.network, nms)
        tokenizer: Any = source.tokenizer()
        room, stop = self.network.config.max_text_len, tokenizer.convert_tokens_to_ids(".")
        self.captions: list[tuple[list[int], list[slice]]] = []  # tokens, and each phrase's
        for phrase in phrases:
            text = _spoken(phrase).lower().replace(".", " ").replace("?", " ")  # these end phrases
            own = tokenizer(text, add_special_tokens=False)["input_ids"] or [tokenizer.unk_token_id]
            _check_length(phrase, len(own) + 3, room)
            if not self.captions or len(self.captions[-1][0]) + len(own) + 1 > room:
                self.captions.append(([tokenizer.cls_token_id, tokenizer.sep_token_id], []))
            tokens, spans = self.captions[-1]
            spans.append(slice(len(tokens) - 1, len(tokens) - 1 + len(own)))
            tokens[-1:-1] = [*own, stop]

    def outputs(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        boxes, scores, before = [], [], 0
        phrases = sum(len(spans) for _, spans in self.captions)
        for tokens, spans in self.captions:
            caption = torch.tensor([tokens] * len(inputs), device=inputs.device)
            with _constants_untraced() if torch.jit.is_tracing() else nullcontext():
                output = self.network(pixel_values=inputs, input_ids=caption)
            logits = torch.stack([output.logits[..., span].amax(-1) for span in spans], -1)
            boxes.append(output.pred_boxes)
            margins = (before, phrases - before - len(spans))  # other captions' phrases score 0
            scores.append(F.pad(best_class_only(logits.sigmoid()), margins))
            before += len(spans)
        return torch.cat(boxes, 1), torch.cat(scores, 1)


@contextmanager
def _constants_untraced() -> Iterator[None]:
    """The caption's masks and the reference points do not trace to ONNX. For one shape of input
    they never change, so a trace may take them as constants."""
    from transformers.models.grounding_dino import modeling_grounding_dino as module

    masks = "generate_masks_with_special_tokens_and_transfer_map"
    with (
        mock.patch.object(module, masks, partial(_untraced, getattr(module, masks))),
        mock.patch.object(torch, "linspace", partial(_untraced, torch.linspace)),
    ):
        yield


def _untraced(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    tracer: Any = torch._C
    state = tracer._get_tracing_state()
    tracer._set_tracing_state(None)
    try:
        return function(*args, **kwargs)
    finally:
        tracer._set_tracing_state(state)


def _spoken(phrase: str) -> str:
    """A class name such as `traffic_light`, as words."""
    return phrase.replace("_", " ")


def _check_length(phrase: str, tokens: int, room: int) -> None:
    if tokens > room:
        raise UserError(
            f"The phrase '{phrase[:200]}' has {tokens} tokens, and this model reads {room}. "
            "Shorten it; commas part one phrase from the next."
        )
