"""Coloured patches, a detector that finds them exactly, and videos of them."""

import csv
import json
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from detcli.config import Config
from detcli.inference.card import Card
from detcli.inference.detections import Detections
from detcli.inference.predictor import Predictor
from detcli.inference.preprocess import Preprocessing
from detcli.ops.boxes import to_xyxy


class Patches:
    """Class 0 is a red patch, 1 a green and 2 a blue one. The brighter, the higher its score."""

    def detect(self, images, min_score):
        return [self.find(image, min_score) for image in images]

    def find(self, image, min_score):
        rows = []
        for label in range(3):
            mask = (image[..., label] > 90) & (image.min(2) < 60) & (image.argmax(2) == label)
            for x, y, width, height, area in cv2.connectedComponentsWithStats(np.uint8(mask))[2][
                1:
            ]:
                score = image[y + height // 2, x + width // 2, label] / 256
                if area > 20 and score >= min_score:
                    rows.append((x, y, width, height, score, label))
        found = np.array(sorted(rows, key=lambda row: -row[4])).reshape(-1, 6)
        return Detections(to_xyxy(found[:, :4]), found[:, 4], found[:, 5].astype(int))


def patch_model(classes=("cat", "dog", "eel")):
    ids, preprocessing = [7, 8, 9], Preprocessing(160)
    card = Card(config=Config(), classes=[*classes], category_ids=ids, preprocessing=preprocessing)
    return Predictor(Patches(), card)


def scene(*patches, size=(160, 96)):
    """Each patch is 20 px wide: its class, its left and top, and then maybe its brightness."""
    pixels = np.zeros((size[1], size[0], 3), np.uint8)
    for label, x, y, *brightness in patches:
        pixels[y : y + 20, max(x, 0) : max(x + 20, 0), label] = brightness or 240
    return pixels


def walk(count=12):
    """A cat that moves 4 px to the right in each frame."""
    return [scene((0, 4 * number, 30)) for number in range(count)]


def film(path, frames, times=None, codec="libx264", rate=10, kind=None, **settings):
    """`times` are in seconds, and `settings` the encoder's."""
    with av.open(path, "w", kind) as container:
        stream = container.add_stream(codec, rate)
        context, tick = stream.codec_context, Fraction(1, 1000 if times else rate)
        context.height, context.width = frames[0].shape[:2]
        context.time_base, context.thread_count = tick, 1
        for name, value in settings.items():
            setattr(context, name, value)
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels).reformat(
                format=context.pix_fmt,
                dst_colorspace=settings.get("colorspace"),
                dst_color_range=settings.get("color_range"),
            )
            frame.pts, frame.time_base = round(times[number] / tick) if times else number, tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def json_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def csv_rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
