import pytest
import torch
from torch.nn import functional as F

from detcli.models.depthwise import Conv


@pytest.mark.parametrize(
    ("kernel", "stride", "groups", "learning", "exact"),
    [
        (5, 1, 8, True, True),
        (3, 2, 8, True, True),
        (3, 1, 8, True, False),
        (5, 2, 1, True, False),
        (5, 2, 8, False, False),
    ],
)
def test_only_slow_gradients_leave_bf16(kernel, stride, groups, learning, exact):
    torch.manual_seed(0)
    layer = Conv(8, 8, kernel, stride, groups=groups, bias=False)
    features = torch.randn(2, 8, 12, 12).bfloat16().requires_grad_()
    with torch.autocast("cpu", torch.bfloat16), torch.set_grad_enabled(learning):
        output = layer(features)
    in_float32 = F.conv2d(features.float(), layer.weight, None, stride, groups=groups)
    assert output.dtype == torch.bfloat16
    assert torch.equal(output, in_float32.bfloat16()) == exact
    assert torch.allclose(output.float(), in_float32, atol=0.03)
