"""Train translation models with text that nobody has translated."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from wrapt import register_post_import_hook

if TYPE_CHECKING:
    from hf_semisup.config import SemiSupervisedConfig
    from hf_semisup.corpus.training_text import TrainingText
    from hf_semisup.errors import InputError
    from hf_semisup.pair import TranslationPair
    from hf_semisup.trainer import SemiSupervisedTrainer

__all__ = ["InputError", "SemiSupervisedConfig", "SemiSupervisedTrainer", "TrainingText", "TranslationPair"]

_MODULES = {
    "InputError": "errors",
    "SemiSupervisedConfig": "config",
    "SemiSupervisedTrainer": "trainer",
    "TrainingText": "corpus.training_text",
    "TranslationPair": "pair",
}

# The Auto classes learn of RNNsearch whenever they are imported, before us or after. Importing them here takes seconds.
register_post_import_hook(
    lambda _: import_module("hf_semisup.models.new.rnnsearch.configuration"),
    "transformers.models.auto.configuration_auto",
)


def __getattr__(name: str) -> Any:
    # Imported on first use, so that commands which need no model do not wait for torch.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
