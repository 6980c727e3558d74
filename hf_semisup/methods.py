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
    sampled_softmax: int | None = None  # None leaves it to the models' preset


def _guarded(weight: float, k: int = 1, **values: float) -> Method:
    return Method(k=k, target_weight=weight, source_weight=weight, copy_guard=True, **values)  # type: ignore[arg-type]


ROUND_TRIP = "round-trip"
SUPERVISED = "supervised"
AUTOENCODER = "autoencoder"
BACK_TRANSLATION = "back-translation"
REVERSE_SELF_TRAINING = "reverse-self-training"

METHODS = {
    SUPERVISED: Method(target_weight=0.0, source_weight=0.0),
    AUTOENCODER: Method(sampled_softmax=0),
    BACK_TRANSLATION: _guarded(1.0, translator_weight=0.0, frozen_translator=True),
    "iterative-back-translation": _guarded(1.0, translator_weight=0.0),
    "self-training": _guarded(0.1, reconstructor_weight=0.0),
    REVERSE_SELF_TRAINING: Method(
        k=1, target_weight=1.0, source_weight=0.0, translator_weight=0.0, frozen_translator=True
    ),
    ROUND_TRIP: _guarded(1.0, k=2, posterior_samples=1, translator_weight=0.0),
}
