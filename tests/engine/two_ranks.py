"""Run under torchrun: each rank saves the gradients of its share of one batch."""

import sys

import torch

from detcli.engine.group import joined
from detcli.engine.learner import Learner
from detcli.inference.card import Origin
from tests.models.parts import batch_of, detector, learner_config

CONFIGS = ("yolo_af", "retinanet", "yolox")


def gradients(config, group):
    # The second rank's images are all empty.
    whole = batch_of([(5, 5, 40, 40, 0), (30, 20, 60, 50, 1)], [(9, 9, 30, 50, 2)], [], [])
    share = 4 // group.size
    model = detector(config)
    model.origin = Origin("some weights", "MIT")  # so that the backbone sits the first step out
    learner = Learner(model, learner_config(share, "train.thaw=4"), group)
    model.eval()  # normalisation layers keep their statistics
    for step in range(2):
        learner.step(whole.part(group.rank * share, (group.rank + 1) * share), step, 0.0)
    return torch.cat([parameter.grad.flatten() for parameter in learner.trained.values()])


def centred_weights(group):
    """After two steps, in which the ranks see images of different means."""
    model = detector("yolo_af", "model.backbone.pretrained=true")
    model.origin = Origin("some weights", "MIT")
    learner = Learner(model, learner_config(2, "train.thaw=0", "train.centre=true"), group)
    batch = batch_of([(5, 5, 40, 40, 0)], [])
    batch.images.floor_divide_(1 + 3 * group.rank)
    for step in range(2):
        learner.step(batch, 100 + step, 1.0)
    assert learner.centring.means
    return torch.cat([value.flatten() for value in model.backbone.state_dict().values()])


if __name__ == "__main__":
    from safetensors.torch import save_file

    with joined(torch.device("cpu")) as group:
        found = {config: gradients(config, group) for config in CONFIGS}
        found["centred"] = centred_weights(group)
        save_file(found, f"{sys.argv[1]}/rank{group.rank}.safetensors")
