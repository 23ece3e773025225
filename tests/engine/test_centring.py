import copy

import pytest
import torch

from detcli.engine.group import Group
from detcli.engine.learner import Learner
from detcli.inference.card import Origin
from tests.models.parts import batch_of, detector, learner_config


def pretrained_learner(*settings):
    model = detector("yolo_af", "model.backbone.pretrained=true")
    model.origin = Origin("some weights", "MIT")
    return Learner(
        model, learner_config(2, "train.thaw=0", "train.centre=true", *settings), Group()
    )


def test_a_restored_learner_takes_the_same_next_step():
    batch = batch_of([(5, 5, 40, 40, 0)], [])
    first, second = (pretrained_learner() for _ in range(2))
    first.step(batch, 0, 1.0)
    second.restore(first.ema.state_dict(), copy.deepcopy(first.state()))
    for learner in (first, second):
        learner.step(batch, 1, 1.0)
    assert all(map(torch.equal, first.model.parameters(), second.model.parameters()))


def test_a_centred_gradient_is_that_of_a_layer_on_centred_inputs():
    learner = pretrained_learner()
    learner.step(batch_of([(5, 5, 40, 40, 0)], []), 0, 1.0)
    kinds = {}
    for name, mean in learner.centring.means.items():
        layer = learner.model.get_submodule(name)
        kinds[layer.groups > 1] = layer, mean.view(1, -1, 1, 1)
    assert len(kinds) == 2
    for layer, mean in kinds.values():
        layer.padding = (0, 0)  # zeros have no such mean
        inputs = torch.randn(2, layer.in_channels, 7, 7) + mean
        upstream = torch.randn_like(layer(inputs))
        (wanted,) = torch.autograd.grad(layer(inputs - mean), layer.weight, upstream)
        learner.model.zero_grad()
        layer(inputs).backward(upstream)
        assert not torch.allclose(layer.weight.grad, wanted, atol=1e-3)
        learner.centring.centre_gradients()
        assert torch.allclose(layer.weight.grad, wanted, atol=1e-3)


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
def test_centred_steps_leave_a_layers_answer_to_its_mean_input(precision):
    learner = pretrained_learner("train.backbone_lr=10")
    learner.model.precision = precision
    batch = batch_of([(5, 5, 40, 40, 0)], [])
    learner.step(batch, 100, 1.0)
    name, mean = next(iter(learner.centring.means.items()))
    layer = learner.model.get_submodule(name)
    flat = mean.view(1, -1, 1, 1).expand(-1, -1, *layer.kernel_size)

    def before_the_norm():
        outputs = torch.conv2d(flat, layer.weight, groups=layer.groups).flatten()
        return outputs - layer.follower[0].running_mean

    weight, answer = layer.weight.clone(), before_the_norm()
    learner.step(batch, 101, 1.0)
    loss = learner.model.loss
    learner.model.loss = lambda batch: {"class": loss(batch)["class"] * torch.nan}
    assert learner.step(batch, 102, 1.0) is None
    assert (layer.weight - weight).abs().max() > 0.01
    assert torch.allclose(before_the_norm(), answer, atol=1e-5)
