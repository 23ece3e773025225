from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import detcli
from detcli.errors import UserError
from tests.deploy.exports import EXACT, called
from tests.models import hub_models
from tests.models.hub_models import CLOSED, OPEN


@pytest.mark.parametrize("kind", [*CLOSED, *OPEN])
def test_each_family_exports_with_its_own_resize(kind, tmp_path, few_images):
    hub_models.save(kind, tmp_path)
    text = "a, bc" if kind in OPEN else None
    file = detcli.export(tmp_path, text=text, data=few_images).file
    assert file == Path("model.onnx") and str(tmp_path).encode() not in file.read_bytes()
    image = Image.open(next(few_images.glob("val/*"))).resize((431, 207))
    # Grounding DINO's export pads to a square, which the hub model does not.
    source = (file, None) if kind == "grounding-dino" else (tmp_path, text)
    model = detcli.load(source[0], text=source[1], overrides=EXACT)
    (expected,) = model.predict(image, 0.01)
    boxes, scores, labels = called(file, image, score=np.array([0.01], np.float32))
    assert len(expected.labels) and detcli.load(file).classes == model.classes
    for box, score, label in list(zip(expected.boxes, expected.scores, expected.labels))[:3]:
        near = (np.abs(boxes - box).max(1) < 2) & (np.abs(scores - score) < 0.02)
        assert model.classes.index(label) in labels[near]


def test_only_onnx_in_float_is_offered(tmp_path):
    hub_models.save("detr", tmp_path)
    with pytest.raises(UserError, match="Distil it"):
        detcli.export(tmp_path, int8=True)
