"""The report's pictures: the worst images, and detections that put a label in doubt."""

import base64
from typing import Any

import numpy as np

from detcli.data.images import ImageError, encode_image, read_image
from detcli.metrics.analysis import Analysis, Kind

WORST, SUSPECTS, SIZE = 12, 6, 480
MOST_DETECTIONS = 300


def worst_images(analysis: Analysis, threshold: float, scores: np.ndarray) -> list[dict[str, Any]]:
    """The images with the most mistakes at the raw `threshold`. `scores` (D,) are those to show."""
    mistakes = analysis.mistakes_per_image(threshold) * (analysis.table.files != "")
    rows = [row for row in np.argsort(-mistakes, kind="stable")[:WORST] if mistakes[row]]
    return [picture for row in rows if (picture := _picture(analysis, row, scores))]


def suspect_labels(analysis: Analysis, scores: np.ndarray) -> list[dict[str, Any]]:
    """The most confident detections that the labels contradict, each on its image."""
    table, results, found = analysis.table, analysis.results, []
    for row in analysis.suspects()[:SUSPECTS]:
        name, target = table.classes[results.label[row]], analysis.target[row]
        said = "has no label" if target < 0 else f"is labelled {table.classes[table.label[target]]}"
        image = results.image[row]
        picture = _picture(analysis, image, scores) or {"name": table.names[image]}
        box = results.xywh[row].round(1).tolist()
        found.append({**picture, "box": box, "caption": f"{name} at {scores[row]:.2f} {said}"})
    return found


def _picture(analysis: Analysis, row: int, scores: np.ndarray) -> dict[str, Any] | None:
    table, results = analysis.table, analysis.results
    try:
        pixels, _ = read_image(table.files[row], SIZE)
    except ImageError:
        return None  # a results file can be scored without its images
    own = np.flatnonzero((results.image == row) & (analysis.kind != Kind.IGNORED))
    tp = analysis.kind == Kind.TRUE_POSITIVE
    found = {analysis.target[i]: scores[i] for i in own[tp[own]]}
    best = own[np.argsort(-scores[own], kind="stable")]
    shown = [i for n, i in enumerate(best) if n < MOST_DETECTIONS or tp[i]]
    return {
        "name": table.names[row],
        "size": table.sizes[row].tolist(),
        "jpeg": base64.b64encode(encode_image(pixels, quality=75)).decode(),
        "objects": [
            {
                "box": table.xywh[i].round(1).tolist(),
                "label": table.label[i],
                "ignored": table.ignored[i],
                "found": found.get(i),
            }
            for i in range(table.starts[row], table.starts[row + 1])
        ],
        "detections": [
            {
                "box": results.xywh[i].round(1).tolist(),
                "label": results.label[i],
                "score": scores[i],
                "kind": Kind(analysis.kind[i]).title,
            }
            for i in shown
        ],
    }
