"""A method is a named set of values for the one loss."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Method:
    """The fields are options of `SemiSupervisedConfig`, which explains them. The defaults are the paper's."""

    k: int = 10
    posterior_samples: int = 0
    target_weight: float = 0.1
    source_weight: float = 0.1
    reconstructor_weight: float = 1.0
    translator_weight: float = 1.0
    frozen_translator: bool = False
    copy_guard: bool = False


def _guarded(weight: float, k: int = 1, **values: float) -> Method:
    return Method(k=k, target_weight=weight, source_weight=weight, copy_guard=True, **values)  # type: ignore[arg-type]


DEFAULT_METHOD = "round-trip"
BASELINE = "supervised"
EXACT = "autoencoder"
RIVAL = "back-translation"
WEIGHED_ON_DEV = "reverse-self-training"

METHODS = {
    BASELINE: Method(target_weight=0.0, source_weight=0.0),
    EXACT: Method(),
    RIVAL: _guarded(1.0, translator_weight=0.0, frozen_translator=True),
    "iterative-back-translation": _guarded(1.0, translator_weight=0.0),
    "self-training": _guarded(0.1, reconstructor_weight=0.0),
    WEIGHED_ON_DEV: Method(k=1, target_weight=1.0, source_weight=0.0, translator_weight=0.0, frozen_translator=True),
    DEFAULT_METHOD: _guarded(1.0, k=2, posterior_samples=1, translator_weight=0.0),
}
