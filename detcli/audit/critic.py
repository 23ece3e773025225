"""A tiny network that looks at the pixels around a box: does it fit, and where should it be?

It sees every box at one size, so it places small objects far more exactly than a dense head can.
"""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from detcli.ops.boxes import iou

SIDE, CONTEXT = 32, 1.8  # a crop's pixels, and its extent in sizes of its box
WIDTH = 16
SPREADS, SPREAD_SHARES = (0.01, 0.1, 0.2), (0.35, 0.25, 0.4)  # of the jitter, in box sizes
UNIT = 0.2  # of a box's size: the network's unit of distance


class Critic(nn.Module):
    """Boxes are `xyxy` in the pixels (H, W, 3) that come with them."""

    def __init__(self) -> None:
        super().__init__()
        widths, layers = (3, WIDTH, 2 * WIDTH, 2 * WIDTH, 3 * WIDTH), list[nn.Module]()
        for inputs, outputs, stride in zip(widths, widths[1:], (2, 2, 1, 2)):
            step = nn.Conv2d(inputs, outputs, 2 + stride, stride, 1, bias=False)
            layers += [step, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
        self.look = nn.Sequential(*layers)
        cells = widths[-1] * (SIDE // 8) ** 2
        self.hidden = nn.Sequential(nn.Linear(cells + 2, 128), nn.BatchNorm1d(128), nn.ReLU())
        self.output = nn.Linear(128, 9)

    def forward(self, crops: np.ndarray, boxes: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
        """The logit (K,) that a box is as a label would be, the move of its sides (K, 4) in
        `UNIT`, and the logarithm of the error (K, 4) to expect of that."""
        device = self.output.weight.device
        pixels = torch.from_numpy(crops).to(device).float()
        pixels = pixels - pixels.mean((1, 2, 3), keepdim=True)
        pixels = pixels / (pixels.abs().mean((1, 2, 3), keepdim=True) + 10)
        sizes = torch.tensor(np.log(_sides(boxes)[:, :2] / SIDE), dtype=torch.float32).to(device)
        seen = self.look(pixels.permute(0, 3, 1, 2)).flatten(1)
        outputs = self.output(self.hidden(torch.cat([seen, sizes], 1)))
        return 2 * outputs[:, 0], outputs[:, 1:5], outputs[:, 5:]

    def loss(
        self, images: Sequence[np.ndarray], labels: np.ndarray, rng: np.random.Generator
    ) -> Tensor:
        """On a flipped and jittered copy of one label (K, 4) of each image."""
        count = len(labels)
        spread = rng.choice(SPREADS, (count, 1), p=SPREAD_SHARES)
        moves = 0.7 * rng.normal(size=(count, 4)) + 0.8 * np.tile(rng.normal(size=(count, 2)), 2)
        boxes = labels + (spread * moves).clip(-0.45, 0.45) * _sides(labels)
        crops = np.stack([_crop(image, box) for image, box in zip(images, boxes)])
        wanted = (labels - boxes) / _sides(boxes) / UNIT
        flipped = rng.random(count) < 0.5
        crops[flipped] = crops[flipped, :, ::-1]
        wanted[flipped] = wanted[flipped][:, [2, 1, 0, 3]] * (-1, 1, -1, 1)
        fit, move, doubt = self(crops, boxes)
        as_drawn = spread[:, 0] == SPREADS[0]
        decided = fit.new_tensor(as_drawn | (iou(boxes, labels) < 0.75))
        fitting = F.binary_cross_entropy_with_logits(fit, fit.new_tensor(as_drawn), decided)
        laplace = ((move - move.new_tensor(wanted)).abs() * (-doubt).exp() + doubt).mean(1)
        # Boxes that are right already would teach it to move every box too little.
        return fitting + (laplace * laplace.new_tensor(np.where(as_drawn, 0.5, 3.0))).mean()

    @torch.no_grad()
    def inspect(self, pixels: np.ndarray, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Better boxes (K, 4), and (K, 2): each box's logit of fitting, and the log doubt."""
        if not len(boxes):
            return boxes, np.zeros((0, 2))
        crops = np.stack([_crop(pixels, box) for box in boxes])
        fit, move, doubt = (values.cpu().numpy() for values in self(crops, boxes))
        better = boxes + (UNIT * move).clip(-0.8, 0.8) * _sides(boxes)
        return better, np.column_stack([fit, doubt.mean(1)])


def _sides(boxes: np.ndarray) -> np.ndarray:
    """(K, 4) width, height, width, height."""
    return np.tile(boxes[:, 2:] - boxes[:, :2], 2).clip(2)


def _crop(pixels: np.ndarray, box: np.ndarray) -> np.ndarray:
    """(SIDE, SIDE, 3) around a box. A large one is cut at twice the size, against aliasing."""
    x1, y1, x2, y2 = box.tolist()
    width, height = CONTEXT * max(x2 - x1, 2), CONTEXT * max(y2 - y1, 2)
    side = 2 * SIDE if max(width, height) > 2 * SIDE else SIDE
    x = (x1 + x2 - width + width / side - 1) / 2
    y = (y1 + y2 - height + height / side - 1) / 2
    to_image = np.array([[width / side, 0, x], [0, height / side, y]])
    crop = cv2.warpAffine(
        pixels, to_image, (side, side), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    )
    return crop if side == SIDE else cv2.resize(crop, (SIDE, SIDE))
