"""From evidence to the probability of a mistake, learnt without knowing any real mistake.

Let each label have the mistake with probability `rate`, and let z(x) be the log of how much more
often the evidence x comes with the mistake than without. One mistake is planted per label, so among
planted and real cases together (after Elkan and Noto, "Learning Classifiers from Only Positive and
Unlabeled Data"):

    odds(planted | x) = 1 / (rate + exp(-z))        odds(mistake | x, real) = rate * exp(z)

z is fitted to the first, and the second gives the score.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from detcli.audit.evidence import Cases

HIDDEN, STEPS = 12, 50
DECAY, LINEAR_DECAY = 2.0, 0.05
LOWEST_RATE = 0.01


class Odds(nn.Module):
    """Fitted to the `real` and `planted` cases of one kind. z is linear plus one hidden layer."""

    def __init__(self, real: Cases, planted: Cases, classes: int) -> None:
        super().__init__()
        evidence = np.vstack([real.evidence, planted.evidence])
        self.mean, self.scale = evidence.mean(0), evidence.std(0) + 0.01
        self.classes, width = classes, evidence.shape[1] + classes + 1
        start = torch.Generator().manual_seed(0)
        self.first = nn.Parameter(0.2 * torch.randn(width, HIDDEN, generator=start))
        self.second = nn.Parameter(0.2 * torch.randn(HIDDEN, generator=start))
        self.linear = nn.Parameter(torch.zeros(width))
        inputs = self._inputs(real), self._inputs(planted)
        self.rate = LOWEST_RATE
        self._fit(*inputs)
        self.rate = self._real_rate(*inputs)
        self._fit(*inputs)

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs @ self.linear + torch.tanh(inputs @ self.first) @ self.second

    @torch.no_grad()
    def odds(self, cases: Cases) -> np.ndarray:
        """(K,) that each real case is a mistake."""
        return self.rate * self(self._inputs(cases)).double().exp().numpy()

    def _inputs(self, cases: Cases) -> Tensor:
        scaled = (cases.evidence - self.mean) / self.scale
        one_hot = cases.new_class[:, None] == np.arange(self.classes)
        return torch.tensor(np.column_stack([scaled, one_hot, np.ones(len(scaled))])).float()

    @torch.no_grad()
    def _real_rate(self, real: Tensor, planted: Tensor) -> float:
        """Where the clearer half of the planted cases lie, a real case is a mistake too. Real
        mistakes may be subtler than planted ones, so a low count is not believed."""
        clear = int((self(real) >= self(planted).median()).sum())
        return max((clear + 1) / (len(planted) / 2 + 1 / LOWEST_RATE), LOWEST_RATE)

    @torch.enable_grad()
    def _fit(self, real: Tensor, planted: Tensor) -> None:
        inputs, log_rate = torch.cat([real, planted]), torch.tensor(math.log(self.rate))
        is_planted = (torch.arange(len(inputs)) >= len(real)).float()
        optimiser = torch.optim.LBFGS(
            self.parameters(), max_iter=STEPS, history_size=15, line_search_fn="strong_wolfe"
        )

        def loss() -> Tensor:
            optimiser.zero_grad()
            logits = -torch.logaddexp(log_rate, -self(inputs))
            total = F.binary_cross_entropy_with_logits(logits, is_planted, reduction="sum")
            total += DECAY * (self.first.square().sum() + self.second.square().sum())
            total += LINEAR_DECAY * self.linear.square().sum()
            total.backward()
            return total.detach()

        optimiser.step(loss)
