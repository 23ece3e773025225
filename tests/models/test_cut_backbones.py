import pytest
import torch

from detcli.errors import UserError
from tests.models.parts import detector, hard_batch

MOBILE = "model.backbone.name=mobilenetv4_conv_small"


@pytest.mark.parametrize("deepest", [8, 16])
def test_a_cut_backbone_holds_no_deeper_layer_and_still_feeds_each_level(deepest):
    model = detector("yolo_af", MOBILE, f"model.backbone.deepest={deepest}")
    assert model.backbone.strides[-1] == deepest
    maps = model.features(torch.zeros(2, 64, 96, 3, dtype=torch.uint8))
    assert [level.shape[2:] for level in maps] == [(8, 12), (4, 6), (2, 3)]
    sum(model.loss(hard_batch()).values()).backward()
    assert all(weight.grad is not None for weight in model.backbone.parameters())


def test_a_cut_that_cannot_be_made_is_refused():
    with pytest.raises(UserError, match="deepest: must be at least the finest level, 16"):
        detector("yolo_af", "model.backbone.deepest=8", "model.neck.levels=[16, 32]")
    with pytest.raises(UserError, match="a ViT has one stride"):
        detector("yolo_af", "model.backbone.deepest=16", "model.backbone.name=test_vit")


def test_only_large_depthwise_kernels_and_their_norms_are_frozen():
    def trained(*settings):
        model = detector("yolo_af", MOBILE, *settings)
        return {name: w.shape for name, w in model.named_parameters() if w.requires_grad}

    pretrained, flag = "model.backbone.pretrained=true", "model.backbone.freeze_large_kernels=true"
    usual, fewer = trained(pretrained), trained(pretrained, flag)
    large = [name for name, shape in usual.items() if shape[1:] == (1, 5, 5)]
    parts = ("conv.weight", "bn.weight", "bn.bias")
    frozen = {name.removesuffix("conv.weight") + part for name in large for part in parts}
    assert large and usual.keys() - fewer.keys() == frozen
    assert trained(flag) == trained()
