"""A method is a named set of values for the one loss."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Method:
    """The fields are options of `SemiSupervisedConfig`, which explains them. The defaults are the paper's."""

    k: int = 10
    top_k_share: float = 1.0
    posterior_samples: int = 0
    calibrated_posterior: bool = False
    sentence_weighting: float = 0.0
    steps_per_search: int = 1
    reuse_latents: bool = False
    target_weight: float = 0.1
    source_weight: float = 0.1
    reconstructor_weight: float = 1.0
    translator_weight: float = 1.0
    frozen_translator: bool = False
    student_noise: float = 0.0
    copy_guard: bool = False
    synthetic_tag: str = ""
    closing_share: float = 0.0
    sampled_softmax: int | None = None  # None leaves it to the models' preset


# What helps whichever way the latents are used. Nearly every vocabulary has the tag, and hardly a sentence starts so.
_SHARED = Method(
    k=1, target_weight=1.0, source_weight=1.0, steps_per_search=8, copy_guard=True, synthetic_tag="|", closing_share=0.1
)

ROUND_TRIP = "round-trip"
SUPERVISED = "supervised"
AUTOENCODER = "autoencoder"
BACK_TRANSLATION = "back-translation"
REVERSE_SELF_TRAINING = "reverse-self-training"

METHODS = {
    SUPERVISED: Method(target_weight=0.0, source_weight=0.0),
    AUTOENCODER: Method(sampled_softmax=0),
    BACK_TRANSLATION: replace(_SHARED, translator_weight=0.0, frozen_translator=True),
    "iterative-back-translation": replace(_SHARED, translator_weight=0.0),
    "self-training": replace(_SHARED, reconstructor_weight=0.0, frozen_translator=True, student_noise=0.1),
    REVERSE_SELF_TRAINING: replace(
        _SHARED, source_weight=0.0, translator_weight=0.0, frozen_translator=True, copy_guard=False
    ),
    ROUND_TRIP: replace(
        _SHARED,
        k=4,
        top_k_share=0.3,
        posterior_samples=1,
        calibrated_posterior=True,
        sentence_weighting=0.75,
        translator_weight=0.0,
    ),
}
