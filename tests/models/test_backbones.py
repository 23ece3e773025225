import pytest
import timm
import torch

from detcli.config import BackboneConfig, ModelConfig, load_config
from detcli.errors import UserError
from detcli.models.backbones import build_backbone
from detcli.models.build import build_detector
from detcli.models.summary import summarise
from tests.models.parts import detector


def backbone(name, finest=8, **options):
    return build_backbone(
        ModelConfig(backbone=BackboneConfig(name=name, **options)), finest, 32, False
    )


@pytest.mark.parametrize(
    "name",
    [
        "mobilenetv4_conv_small",
        "resnet18",
        "test_convnext",
        "test_vit",
        "swin_tiny_patch4_window7_224",
    ],
)
def test_maps_come_at_the_stated_strides_and_widths(name):
    model = backbone(name, finest=4)
    maps = model(torch.zeros(2, 64, 160, 3, dtype=torch.uint8))
    assert model.strides == [4, 8, 16, 32]
    assert [m.shape[1:] for m in maps] == [
        (c, 64 // s, 160 // s) for c, s in zip(model.channels, model.strides)
    ]


def test_a_vit_with_14_pixel_patches_is_aligned_at_the_far_corner():
    model = backbone("vit_small_patch14_dinov2").eval()
    blank = torch.zeros(1, 320, 416, 3, dtype=torch.uint8)
    for top, left in ((304, 400), (272, 368)):
        marked = blank.clone()
        marked[:, top : top + 16, left : left + 16] = 255
        with torch.no_grad():
            changes = [(a - b).abs().sum(1)[0] for a, b in zip(model(marked), model(blank))]
        for stride, change in zip(model.strides, changes):
            assert change.shape == (320 // stride, 416 // stride)
            row, column = divmod(int(change.argmax()), change.shape[1])
            assert (
                abs((row + 0.5) * stride - top - 8) <= 8
                and abs((column + 0.5) * stride - left - 8) <= 8
            )


@pytest.mark.parametrize("neck", ["none", "fpn", "pan"])
@pytest.mark.parametrize("levels", [[4, 8, 16, 32, 64, 128], [8, 16], [32]])
def test_necks_give_the_levels_asked_for(neck, levels):
    model = detector("yolo_af", f"model.neck={{type: {neck}, levels: {levels}}}")
    maps = model.features(torch.zeros(2, 128, 256, 3, dtype=torch.uint8))
    assert [tuple(level.shape[2:]) for level in maps] == [(128 // s, 256 // s) for s in levels]
    sum(level.sum() for level in maps).backward()
    assert all(p.grad is not None for p in model.neck.parameters())


def test_frozen_layers_keep_weights_and_statistics():
    model = backbone("resnet18", freeze=4).train()
    trained = {name.split(".")[0] for name, p in model.body.named_parameters() if p.requires_grad}
    assert trained == {"layer2", "layer3", "layer4"}
    assert not model.body.bn1.training
    assert all(p.requires_grad for p in backbone("resnet18", pretrained=False).parameters())


@pytest.mark.parametrize(
    "name", ["mobilenetv4_conv_small", "resnet18", "test_byobnet", "resnetv2_18"]
)
def test_folding_batch_norms_changes_no_output_or_gradient(name):
    model, plain = backbone(name, freeze=0), timm.create_model(name, features_only=True).eval()
    for module in plain.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            for values in (module.weight, module.bias, module.running_mean, module.running_var):
                values.data.uniform_(0.5, 1)
    model.body.load_state_dict(plain.state_dict())
    images = torch.randn(2, 3, 64, 64, dtype=torch.float64)
    ours, theirs = model.body.double()(images)[-1], plain.double()(images)[-1]
    assert any(hasattr(module, "follower") for module in model.modules())
    assert torch.allclose(ours, theirs)
    first = [next(body.parameters()) for body in (model.body, plain)]
    assert torch.allclose(*torch.autograd.grad(ours.sum() + theirs.sum(), first))


def test_without_a_network_the_error_names_the_setting(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match=r"no network.*model\.backbone\.pretrained=false"):
        build_detector(load_config("yolo_af").model, 1, download=True)


def test_summary_counts():
    summary = summarise(load_config("yolov3").model, 80, 416)
    assert summary.candidates == {8: 8112, 16: 2028, 32: 507}
    assert summarise(load_config("yolov3").model, 80, 832).flops == 4 * summary.flops > 0
