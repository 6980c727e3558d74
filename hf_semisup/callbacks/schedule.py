"""A run's phases, their cost, and the steps at which they end."""

import math
from dataclasses import dataclass, field

UNKNOWN_STEPS = 100_000_000
SUPERVISED_SHARE = 0.5  # of the steps

_MEASURED_SHARE = 0.8  # of the last phase, after which a time budget's steps are fixed
_STEPS_TIMED = 200
_LONG_CLOSING = 100


@dataclass
class Schedule:
    """Four phases, any of which may be empty: supervised steps, joint steps with one latent, with k, and the closing.

    A run without joint steps has k = 0. Under a time budget `ends` are estimates from the run's speed, until they are
    fixed. Speed cannot be known beforehand: search time depends on how well the models have learnt to stop, and a
    frozen translator has no work once the text repeats.
    """

    k: int
    top_k_share: float
    costs: list[float]  # of a step of each phase, in supervised steps; a guess that holds until the phase is timed
    supervised_steps: int | None  # None where the clock decides them
    seconds: float | None = None  # the time budget
    closing_share: float = 0.0
    ends: list[int] = field(default_factory=list)
    is_fixed: bool = False
    progress: float = 0.0  # the share of the run that is done
    phase_started: float = 0.0
    timings: list[tuple[int, float]] = field(default_factory=lambda: [(0, 0.0)])  # this phase's last steps and seconds
    pace: float = 0.0  # seconds for a cost of 1

    def set_steps(self, steps: int) -> None:
        joint = steps - int(self.closing_share * steps)
        first = joint if self.supervised_steps is None else min(self.supervised_steps, joint)
        self.ends = [first, joint - math.ceil(self.top_k_share * (joint - first)), joint, steps]

    @property
    def _last_phase(self) -> int:
        return 3 if self.ends[3] > self.ends[2] else 2

    @property
    def closing_evaluations(self) -> list[int]:
        """The step at which the closing phase starts, and a long one's middle."""
        start, end = self.ends[2:]
        return [start, (start + end) // 2] if end - start >= _LONG_CLOSING else [start] if end > start else []

    def phase(self, steps_done: int) -> int:
        return next((number for number, end in enumerate(self.ends) if steps_done < end), self._last_phase)

    @property
    def phase_latents(self) -> tuple[int, ...]:
        return 0, 1, self.k, 0

    def latents(self, steps_done: int) -> int:
        """How many the next step searches. A supervised step has 0."""
        return self.phase_latents[self.phase(steps_done)]

    def name(self, steps_done: int) -> str:
        if k := self.latents(steps_done):
            return f"joint, k={k}"
        return "closing" if self.phase(steps_done) == 3 else "supervised"

    def steps_left(self, steps_done: int) -> list[int]:
        starts = [0, *self.ends[:-1]]
        return [max(end - max(start, steps_done), 0) for start, end in zip(starts, self.ends, strict=True)]

    def seconds_left(self, steps_done: int) -> float:
        return self.pace * sum(
            steps * cost for steps, cost in zip(self.steps_left(steps_done), self.costs, strict=True)
        )

    def record(self, step: int, elapsed: float) -> None:
        """`step` has just ended, `elapsed` seconds into training."""
        phase = self.phase(step - 1)
        since_step, since = self.timings[len(self.timings) // 2]  # the first steps are slow while kernels compile
        self.pace = max(elapsed - since, 1e-9) / (step - since_step) / self.costs[phase]
        self.timings = [*self.timings[-_STEPS_TIMED:], (step, elapsed)]
        is_timed = self.seconds is not None and not self.is_fixed
        if self.seconds and is_timed and step < self.ends[3]:
            self._estimate_ends(phase, step, elapsed, self.seconds)
        self.progress = max(self.progress, elapsed / self.seconds if self.seconds and is_timed else step / self.ends[3])
        if self.phase(step) != phase:
            self.timings, self.phase_started = [(step, elapsed)], elapsed

    def _estimate_ends(self, phase: int, step: int, elapsed: float, budget: float) -> None:
        # Each phase's share of the time that is left when it begins, until the closing or the end.
        first, closing = SUPERVISED_SHARE, self.closing_share
        joint_cost = max(1 - first - closing, 0) * self.costs[2 if self.top_k_share == 1 else 1]
        shares = [first / (first + joint_cost) if self.supervised_steps is None else 1, 1 - self.top_k_share, 1, 1]
        closing_seconds = self.pace * self.costs[3] * closing * min(self.ends[3], budget / self.pace)
        end, start, now = step, self.phase_started, elapsed
        for number in range(phase, 4):
            seconds, deadline = self.pace * self.costs[number], budget - closing_seconds * (number < 3)
            steps = max(math.floor((start + shares[number] * (deadline - start) - now) / seconds), 0)
            if number == 0 and self.supervised_steps is not None:
                steps = min(steps, self.supervised_steps - step)
            self.ends[number] = end = end + steps * (number < 3 or closing > 0)
            start = now = now + steps * seconds
        if end == step:  # the Trainer has decided already that this step is not the last
            self.ends[2:] = [self.ends[2] if closing else step + 1, step + 1]
        is_measured = elapsed - self.phase_started >= _MEASURED_SHARE * (budget - self.phase_started)
        self.is_fixed = phase == self._last_phase and is_measured


def joint_step_cost(k: int, posterior_samples: int, learners: int, sentences_per_pair: float) -> float:
    """In supervised steps. The constants are the shares that `benchmarks/step.py` measures."""
    search, scoring, exact = 0.5 + 0.2 * k, 0.3 * k, 1.2 * k  # in training passes over one sentence
    work = learners if k == 1 else scoring + learners * min(posterior_samples, k) if posterior_samples else exact
    return 1 + sentences_per_pair / 2 * (search + work)
