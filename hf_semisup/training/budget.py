"""Turning a time budget into steps."""

import math
from dataclasses import dataclass, field

from hf_semisup.training.plan import SUPERVISED_SHARE

UNKNOWN_STEPS = 100_000_000

_MEASURED_SHARE = 0.8
_MEASURED_SHARE_IF_K_CHANGES = 0.4  # the change is placed by the steps, so they must settle before it
_GUESSED_JOINT_COST = 4  # in supervised steps; it only shapes the learning rate until joint steps are timed
_SUPERVISED_TIME = SUPERVISED_SHARE / (SUPERVISED_SHARE + (1 - SUPERVISED_SHARE) * _GUESSED_JOINT_COST)
_GUESSED_LATENT_COST = 0.35  # of each latent after the first, in joint steps with one


@dataclass
class TimeBudget:
    """Estimates the run's steps from its speed, and fixes them once most of the last phase has passed.

    Speed cannot be measured beforehand: search time depends on how well the models have learnt to stop, and
    a frozen translator has no work once the text repeats.
    """

    seconds: float
    supervised_steps: int | None  # None while they are still being timed
    top_k_share: float = 1.0
    k: int = 1
    is_fixed: bool = False
    steps: int = UNKNOWN_STEPS
    progress: float = 0.0  # the share of the run that is done
    phase: list[tuple[int, float]] = field(default_factory=lambda: [(0, 0.0)])  # steps and seconds, now and then

    def revise(self, step: int, elapsed: float) -> None:
        if not self.is_fixed:
            self.steps = self._estimate(step, elapsed)
        self.progress = max(self.progress, step / self.steps if self.is_fixed else elapsed / self.seconds)

    def _estimate(self, step: int, elapsed: float) -> int:
        # The later half of the phase: the first steps are slow while kernels compile.
        since_step, since = self.phase[len(self.phase) // 2]
        rate = (step - since_step) / max(elapsed - since, 1e-9)
        if elapsed - self.phase[-1][1] > self.seconds / 200:
            self.phase.append((step, elapsed))
        if self.supervised_steps is None and elapsed >= _SUPERVISED_TIME * self.seconds:
            self.supervised_steps = step

        if self.supervised_steps is None or step <= self.supervised_steps:
            switch = _SUPERVISED_TIME * self.seconds
            if self.supervised_steps is not None:
                switch = min(elapsed + (self.supervised_steps - step) / rate, self.seconds)
            remaining = switch - elapsed + (self.seconds - switch) / _GUESSED_JOINT_COST
            if step == self.supervised_steps:
                self.phase = [(step, elapsed)]
        else:
            remaining = self.seconds - elapsed
            start = self.phase[0][1]
            measured = _MEASURED_SHARE_IF_K_CHANGES if 0 < self.top_k_share < 1 else _MEASURED_SHARE
            self.is_fixed = elapsed - start >= measured * (self.seconds - start)
            if self.top_k_share < 1 and step <= self.steps - self.top_k_share * (self.steps - self.supervised_steps):
                # Only steps with one latent have been timed.
                done, dearer = step - self.supervised_steps, self.top_k_share * _GUESSED_LATENT_COST * (self.k - 1)
                remaining = ((done + remaining * rate) / (1 + dearer) - done) / rate
        return step + max(math.floor(remaining * rate), 1)
