"""Several systems' scores on one set, with sacreBLEU's confidence intervals and paired bootstrap."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sacrebleu.significance import PairedTest

from hf_semisup.evaluation.scores import References, metrics_for, reference_sets

RESAMPLES = 1_000


@dataclass(frozen=True)
class Standing:
    score: float
    interval: float  # half the width of the 95% confidence interval
    p_values: dict[str, float]  # against each of the baselines, other than itself

    def __str__(self) -> str:
        return f"{self.score:.1f} ± {self.interval:.1f}"

    def against(self, name: str, baseline: "Standing") -> str:
        return f"{self.score - baseline.score:+.1f} (p = {self.p_values[name]:.3f})" if name in self.p_values else ""


def standings(
    systems: dict[str, list[str]],
    baselines: Sequence[str],
    references: References,
    language: str,
    lowercase: bool = False,
) -> dict[str, dict[str, Standing]]:
    """For each system and metric."""
    for hypotheses in systems.values():
        sets = reference_sets(hypotheses, references)
    metrics = metrics_for(language, lowercase)
    found: dict[str, dict[str, Standing]] = {name: {} for name in systems}
    for baseline in baselines:
        names = [baseline, *(name for name in systems if name != baseline)]
        test = PairedTest([(name, systems[name]) for name in names], metrics, sets, "bs", RESAMPLES)
        columns: list[Any] = list(test()[1].values())[1:]  # the first holds the names
        for metric, column in zip(metrics, columns, strict=True):
            for name, result in zip(names, column, strict=True):
                standing = found[name].setdefault(metric, Standing(result.score, float(result.ci), {}))
                if name != baseline:
                    # For equal scores sacreBLEU can give its smallest p, since no resample differs by *more*.
                    standing.p_values[baseline] = 1.0 if result.score == column[0].score else float(result.p_value)
    return found
