"""A run's clock: how far it has come in epochs or in minutes, and what there is still time for."""

import time

from detcli.config import Config
from detcli.engine.run_folder import State
from detcli.engine.schedule import timed_progress, work_until

VALIDATION_SHARE = 0.025  # of a timed run, not counting its last validation
FIRST_LOOK = 0.19  # of a timed run, by when its first validation is planned to end
LOOK_SHARE = 0.05  # of a timed run, that this may take
LOOK_PROGRESS = 0.03  # before it, there is nothing to see
FINISH_SECONDS, FINISH_PER_IMAGE = 2.5, 0.004  # scoring, the report and leaving Python


class Clock:
    """`started` is the `time.monotonic()` at which this start of the run began, and `validation`
    the seconds that one takes. A timed run leaves `spare` seconds unused."""

    def __init__(
        self,
        config: Config,
        state: State,
        steps: int,
        started: float,
        val_images: int,
        validation: float,
        spare: float,
    ) -> None:
        self.config, self.state, self.started = config, state, started - state.seconds
        self.minutes, self.steps = config.train.minutes, steps  # steps per epoch
        self.finish = FINISH_SECONDS + FINISH_PER_IMAGE * val_images + spare
        self.validation, self.validating = validation, 0.0  # all of them, since `began`
        self.first_progress, self.looked = state.progress, state.step > 0
        self.began = self.ticked = time.monotonic()

    def progress_at(self, step: int) -> float:
        """The share of the run that is done at a step. A timed run only knows the present."""
        if self.minutes is not None:
            return self.state.progress
        return min(step / (int(self.config.train.epochs) * self.steps), 1)

    def after_step(self) -> float:
        """Count the time of a step, and return the progress."""
        spent = self._tick()
        if self.minutes is None:
            return self.progress_at(self.state.step)
        left = self.left() - 1.2 * self.validation - self.finish
        return timed_progress(self.state.progress, spent, left)

    def after_validation(self) -> None:
        """Count the time of a validation."""
        self.validation = self._tick()
        self.validating += self.validation
        self.looked = True

    def after_pause(self) -> None:
        """Count time that was neither training nor a whole validation."""
        paused = self._tick()
        self.state.loop_seconds -= paused
        self.looked = True

    def first_look(self) -> bool:
        """Whether a timed run's first AP is due."""
        if self.minutes is None or self.looked or self.state.progress < LOOK_PROGRESS:
            return False
        seconds = self.look_share() * self.validation
        return self.state.seconds + seconds >= FIRST_LOOK * 60 * self.minutes

    def look_share(self) -> float:
        """The share of `val` that a timed run's first AP has time for."""
        seconds = LOOK_SHARE * 60 * (self.minutes or 0)
        return 1 if self.validation <= seconds else seconds / self.validation

    def may_validate(self) -> bool:
        """Always at the end, and after each epoch; but a timed run only spares a share for it."""
        if self.minutes is None or self.state.progress >= 1:
            return True
        spare = VALIDATION_SHARE * (self.ticked - self.began) - self.validating
        return self.validation < spare and self.state.progress < 0.9

    def left(self) -> float:
        """The seconds to go."""
        if self.minutes is not None:
            return 60 * self.minutes - self.state.seconds
        marks = (self.first_progress, self.state.progress, 1)
        first, now, last = (work_until(self.config.data.start_size, mark) for mark in marks)
        return (self.ticked - self.began) * (last - now) / (now - first)

    def _tick(self) -> float:
        now = time.monotonic()
        spent, self.ticked = now - self.ticked, now
        self.state.seconds = now - self.started
        self.state.loop_seconds += spent
        return spent
