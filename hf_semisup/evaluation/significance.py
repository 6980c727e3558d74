"""Several systems' scores on one set, with sacreBLEU's confidence intervals and paired bootstrap."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sacrebleu.significance import estimate_ci

from hf_semisup.evaluation.scores import References, metrics_for, reference_sets

RESAMPLES = 1_000

_SACREBLEU_SEED = 12_345
_RESAMPLES_AT_ONCE = 25
_SENTENCES_AT_ONCE = 2_000


@dataclass(frozen=True)
class BootstrapScore:
    """One system's score under one metric."""

    score: float
    interval: float  # half the width of the 95% confidence interval
    p_values: dict[str, float]  # against each of the baselines, other than itself

    def __str__(self) -> str:
        return f"{self.score:.1f} ± {self.interval:.1f}"

    def against(self, name: str, baseline: "BootstrapScore") -> str:
        return f"{self.score - baseline.score:+.1f} (p = {self.p_values[name]:.3f})" if name in self.p_values else ""


def _resampled_sums(statistics: np.ndarray) -> np.ndarray:
    """[sentences, counts] to [resamples, counts], with sacreBLEU's own draws.

    Its test copies every sentence's counts for each resample and each pair of systems, which takes gigabytes.
    """
    generator, size = np.random.default_rng(_SACREBLEU_SEED), len(statistics)
    blocks = (generator.choice(size, (_RESAMPLES_AT_ONCE, size)) for _ in range(RESAMPLES // _RESAMPLES_AT_ONCE))
    times_drawn = (np.array([np.bincount(row, minlength=size) for row in block], float) for block in blocks)
    return np.concatenate([block @ statistics for block in times_drawn])


def bootstrap_scores(
    systems: dict[str, list[str]],
    baselines: Sequence[str],
    references: References,
    language: str,
    lowercase: bool = False,
) -> dict[str, dict[str, BootstrapScore]]:
    """For each system and metric."""
    for hypotheses in systems.values():
        sets = reference_sets(hypotheses, references)
    found: dict[str, dict[str, BootstrapScore]] = {name: {} for name in systems}
    for key, metric in metrics_for(language, references, lowercase).items():
        parts = []
        for start in range(0, len(references), _SENTENCES_AT_ONCE):  # the references' n-grams take much memory
            rows = slice(start, start + _SENTENCES_AT_ONCE)
            metric._ref_cache = metric._cache_references([one[rows] for one in sets])
            parts.append(np.hstack([metric._extract_corpus_statistics(one[rows], None) for one in systems.values()]))
        statistics = np.vstack(parts).astype(float)
        sums = np.hsplit(np.vstack([statistics.sum(0), _resampled_sums(statistics)]), len(systems))
        scores = {  # on the set itself, then on each resample
            name: np.array([metric._compute_score_from_stats(row).score for row in own.tolist()])
            for name, own in zip(systems, sums, strict=True)
        }
        for name, own in scores.items():
            p_values = {one: _p_value(np.abs(own - scores[one])) for one in baselines if one != name}
            found[name][key] = BootstrapScore(float(own[0]), float(estimate_ci(own[1:])[1]), p_values)
    return found


def _p_value(gaps: np.ndarray) -> float:
    real, resampled = gaps[0], gaps[1:]
    # For equal scores sacreBLEU can give its smallest p, since no resample differs by *more*.
    return float(((resampled - resampled.mean() > real).sum() + 1) / (RESAMPLES + 1)) if real else 1.0
