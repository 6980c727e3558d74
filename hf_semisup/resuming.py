"""What must be the same for a run to be the rest of the one that wrote a checkpoint."""

from dataclasses import asdict
from typing import Any

from hf_semisup.callbacks.checkpoints import RunState
from hf_semisup.config import SemiSupervisedConfig, plain_values
from hf_semisup.errors import InputError
from hf_semisup.models.lora import fingerprint
from hf_semisup.objective.corpora import Corpora
from hf_semisup.options import LENGTH_OPTIONS
from hf_semisup.settings import Settings

# Its length, how its steps are divided and computed, and how often it reports.
_MAY_CHANGE = {*LENGTH_OPTIONS, "per_device_train_batch_size", "monolingual_batch_size", "batch_tokens"}
_MAY_CHANGE |= {"gradient_accumulation_steps", "slice_tokens", "fast_path", "bf16", "fp16", "collapse_ratio"}
_MAY_CHANGE |= {"logging_steps", "eval_strategy", "eval_steps", "save_steps", "load_best_model_at_end"}
_TRAINER_OPTIONS = (
    "lr_scheduler_type lr_scheduler_kwargs optim_args adam_beta1 adam_beta2 adam_epsilon max_grad_norm "
    "metric_for_best_model greater_is_better generation_num_beams generation_max_length"
)


def require_same_run(
    run: RunState,
    stored: dict[str, Any],
    settings: Settings,
    args: SemiSupervisedConfig,
    corpora: Corpora,
    sizes: dict[str, Any],
) -> None:
    """`stored` are the checkpoint's settings, and `sizes` those of a whole step. A new run only notes the facts."""
    text = corpora.text
    options = {name: one for name, one in asdict(settings).items() if name not in _MAY_CHANGE}
    run.fixed |= {name: stored[name] for name in options if name in stored}
    options |= plain_values(args, _TRAINER_OPTIONS.split())
    digests: dict[str, Any] = {"parallel": text.pairs.digest(), "synthetic": corpora.synthetic.digest()}
    digests |= {
        f"{side} monolingual": side in corpora.monolingual and text.monolingual[side].digest
        for side in ("target", "source")
    }
    digests |= {"dev": " ".join(f"{name} {one.digest()}" for name, one in text.dev_sets.items())}
    digests |= {"test": "test" in text.held_out and text.held_out["test"].digest()}
    facts = (
        {"number of pairs": len(corpora.pairs), **sizes}
        | options
        | {f"{name} text": one for name, one in digests.items()}
    )
    if settings.lora_rank:
        facts["fingerprint of the base models"] = fingerprint(corpora.model, frozen_only=True)
    run.require_same(facts)
    for name, translations in run.before_translations.items():  # all that version 1 knew of its dev and test sets
        held_out, count = text.held_out.get(name), len(next(iter(translations.values())))
        if held_out and count not in (len(held_out.pairs()), len(held_out.pairs()) + len(held_out.incomplete)):
            raise InputError(f"The checkpoint was made with a {name} set of {count:,} rows. Resume with the same.")
