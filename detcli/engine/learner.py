"""One optimisation step, and the state that steps build up: optimiser and EMA weights."""

import contextlib
import copy
import math
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from detcli.config import Config, TrainConfig
from detcli.console import log
from detcli.engine.centring import NORM_RATE, Centring, input_means
from detcli.engine.group import Group
from detcli.engine.schedule import peak_rate
from detcli.models.batch import Batch
from detcli.models.detector import Detector
from detcli.models.devices import is_out_of_memory

MAX_GRADIENT_NORM = 10.0
BETAS = (0.9, 0.99)  # Adam soon forgets the large gradients of the first steps
THAW_STEPS = 100  # over which the pretrained layers reach their rate
CENTRE = "centre."  # before the names of the input means, in the state


class Learner:
    """Trains `model`, and keeps `ema`, the exponential moving average (EMA) of its weights."""

    def __init__(self, model: Detector, settings: Config, group: Group) -> None:
        config, batch = settings.train, int(settings.train.batch)
        self.model, self.group, self.size = model.train(), group, int(settings.data.size)
        self.ema = copy.deepcopy(model).eval().requires_grad_(False)
        self.thaw_step = config.thaw // (batch * group.size)
        self.at_once = batch  # images per forward pass; halved when memory runs out
        self.trained = {n: p for n, p in model.named_parameters() if p.requires_grad}
        self.pretrained = set(model.pretrained_parameters()) & set(self.trained.values())
        self.optimiser = torch.optim.AdamW(
            self._groups(config, batch * group.size), betas=BETAS, fused=True
        )
        self.centring = None if config.centre else Centring(model, {})  # None until it is measured
        self.scaler = torch.GradScaler(model.device.type, enabled=model.precision == torch.float16)
        own, ema = model.state_dict(), self.ema.state_dict()
        buffers = [name for name, value in model.named_buffers() if value.is_floating_point()]
        moving = [name for name in (*self.trained, *buffers) if name in own]
        self._moving = [own[name] for name in moving], [ema[name] for name in moving]
        if config.compile:
            for part in model.children():
                part.compile()
        self.network: nn.Module = model

    def step(self, batch: Batch, number: int, rate: float) -> dict[str, float] | None:
        """Learn from a batch at `rate` times the peak rate. Returns the losses, or None if they
        or the gradients were not finite and the step was skipped."""
        if self.centring is None:
            means = self.group.from_leader(lambda: input_means(self.model, batch))
            self.centring = Centring(self.model, {n: torch.tensor(m) for n, m in means.items()})
        if self.group.size > 1 and self.network is self.model:
            self._distribute(batch)
        thawed = min((number + 1 - self.thaw_step) / THAW_STEPS, 1)
        self._hold_pretrained(thawed <= 0)
        losses = self._gradients(batch)
        self.scaler.unscale_(self.optimiser)
        self.centring.centre_gradients()
        norm = nn.utils.clip_grad_norm_(self.trained.values(), MAX_GRADIENT_NORM)
        *values, norm_value = torch.stack([*losses.values(), norm]).tolist()  # the step's one wait
        if sound := math.isfinite(norm_value):
            for group in self.optimiser.param_groups:
                group["lr"] = group["peak"] * rate * (max(thawed, 0) if group["pretrained"] else 1)
            with self.centring.keeping_means():
                self.scaler.step(self.optimiser)
            # The EMA spans about the last tenth of the steps so far, and at most 5,000.
            torch._foreach_lerp_(self._moving[1], self._moving[0], max(9 / (number + 9), 2e-4))
        else:
            self._restore_statistics()
        self.scaler.update()
        return dict(zip(losses, values)) if sound else None

    def state(self) -> dict[str, Tensor]:
        """All that resuming needs, beside the EMA weights."""
        own = self.model.state_dict()
        frozen = {name for name, _ in self.model.named_parameters()} - self.trained.keys()
        tensors = {f"model.{name}": own[name] for name in own if name not in frozen}
        for name, parameter in self.trained.items():
            for key, value in self.optimiser.state.get(parameter, {}).items():
                tensors[f"optimiser.{name}.{key}"] = value
        if self.centring:
            tensors |= {CENTRE + name: mean for name, mean in self.centring.means.items()}
        scaler = self.scaler.state_dict()
        numbers = [self.at_once, scaler.get("scale", 2.0**16), scaler.get("_growth_tracker", 0)]
        return {**tensors, "learner": torch.tensor(numbers, dtype=torch.float64)}

    def restore(self, ema: dict[str, Tensor], tensors: dict[str, Tensor]) -> None:
        """Take up what `state` gave."""
        self.ema.load_state_dict(ema)
        self.model.load_state_dict({n: tensors.get(f"model.{n}", v) for n, v in ema.items()})
        for name, parameter in self.trained.items():
            if (step := tensors.get(f"optimiser.{name}.step")) is not None:
                # The fused kernel needs each moment in its parameter's own memory layout.
                self.optimiser.state[parameter] = {"step": step.to(parameter.device, copy=True)} | {
                    key: torch.empty_like(parameter).copy_(tensors[f"optimiser.{name}.{key}"])
                    for key in ("exp_avg", "exp_avg_sq")
                }
        if means := {n.removeprefix(CENTRE): m for n, m in tensors.items() if n.startswith(CENTRE)}:
            self.centring = Centring(self.model, means)
        at_once, scale, growth = tensors["learner"].tolist()
        self.at_once = int(at_once)
        saved = {"scale": scale, "_growth_tracker": int(growth)}
        self.scaler.load_state_dict(self.scaler.state_dict() | saved)

    def _groups(self, config: TrainConfig, images_per_step: int) -> list[dict[str, object]]:
        peak, shares = peak_rate(config, images_per_step), self.model.rate_shares()
        groups: dict[tuple[bool, bool, float], list[nn.Parameter]] = {}
        for parameter in self.trained.values():
            pretrained, share = parameter in self.pretrained, shares.get(parameter, 1)
            if config.centre and pretrained and parameter.ndim == 1:
                share *= NORM_RATE
            groups.setdefault((pretrained, parameter.ndim > 1, share), []).append(parameter)
        return [
            {
                "params": members,
                "pretrained": pretrained,
                "peak": peak * share * (config.backbone_lr if pretrained else 1),
                "weight_decay": config.weight_decay * decays,
            }
            for (pretrained, decays, share), members in groups.items()
        ]

    def _hold_pretrained(self, held: bool) -> None:
        """While held, the pretrained layers get no gradients, and cost no backward pass."""
        for parameter in self.pretrained:
            parameter.requires_grad_(not held)

    def _restore_statistics(self) -> None:
        """Undo what a pass may have done to the batch norms that are not fixed."""
        for layer, saved in zip(self.model.modules(), self.ema.modules()):
            if layer.training:
                for buffer, value in zip(layer.buffers(False), saved.buffers(False)):
                    buffer.copy_(value)

    def _distribute(self, batch: Batch) -> None:
        """Ranks cannot retry a pass once they are in step, so each first tries the largest."""
        if self.model.device.type == "cuda":
            side = self.size + -self.size % self.model.multiple
            self._gradients(
                replace(batch, images=batch.images.new_zeros(len(batch.images), side, side, 3))
            )
            self._restore_statistics()
            self.at_once = int(-self.group.highest(-self.at_once)[0])
        self._hold_pretrained(False)  # all that will ever learn must be known now
        unused = self.thaw_step > 0 or self.model.spare_parameters
        self.network = DistributedDataParallel(self.model, find_unused_parameters=unused)

    def _gradients(self, batch: Batch) -> dict[str, Tensor]:
        while True:
            self.optimiser.zero_grad()
            try:
                return self._accumulate(batch)
            except RuntimeError as error:
                alone = self.network is self.model
                if not (is_out_of_memory(error) and alone and self.at_once > 1):
                    raise
            self.at_once = -(-self.at_once // 2)
            log.warning(
                f"Out of memory: going on {self.at_once} images at a time, same batch size."
            )
            torch.cuda.empty_cache()

    def _accumulate(self, batch: Batch) -> dict[str, Tensor]:
        count, totals = len(batch.images), dict[str, Tensor]()
        shared = isinstance(self.network, DistributedDataParallel)
        if shared:
            batch = replace(batch, normaliser=self.group.normaliser)
        for start in range(0, count, self.at_once):
            part = batch.part(start, start + self.at_once)
            wait = shared and start + self.at_once < count
            with self.network.no_sync() if wait else contextlib.nullcontext():  # type: ignore[operator]
                share = len(part.images) / count
                losses = {name: loss * share for name, loss in self.network(part).items()}
                self.scaler.scale(torch.stack(list(losses.values())).sum()).backward()
            totals = {name: loss.detach() + totals.get(name, 0) for name, loss in losses.items()}
        return totals
