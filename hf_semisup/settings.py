"""What a run will do: its config, resolved once against its text, its models and the hardware."""

import copy
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import IntervalStrategy
from transformers.trainer_utils import HubStrategy
from transformers.training_args import OptimizerNames

from hf_semisup.callbacks.schedule import SUPERVISED_SHARE, UNKNOWN_STEPS, Schedule, joint_step_cost
from hf_semisup.config import SemiSupervisedConfig, plain_values
from hf_semisup.corpus.batching import BatchSize
from hf_semisup.decoding.backends import has_fast_path
from hf_semisup.decoding.scoring import CPU_SLICE_TOKENS
from hf_semisup.errors import InputError
from hf_semisup.hardware import has_native_bf16
from hf_semisup.methods import METHODS, ROUND_TRIP
from hf_semisup.models.subword_dropout import merged_from
from hf_semisup.objective.batches import BatchSettings, step_sizes, steps_per_epoch, steps_per_pass
from hf_semisup.objective.corpora import Corpora
from hf_semisup.objective.step_loss import LossSettings
from hf_semisup.optimizers import fine_tuning_rate, has_large_weights
from hf_semisup.options import LENGTH_OPTIONS, MUON, OWN_OPTIMIZERS, SCALED_ADAMW
from hf_semisup.pair import TranslationPair


@dataclass(frozen=True)
class Preset:
    """Defaults. A field that is named after an option is that option's."""

    optim: str
    weight_decay: float
    label_smoothing_factor: float
    eval_steps: float
    warmup_share: float
    pairs_per_step: int
    sentences_per_pair: int
    token_noise: float
    augmented_share: float


TRAINED = Preset(
    optim="adamw_torch_fused",
    weight_decay=0.0,
    label_smoothing_factor=0.0,
    eval_steps=0.1,
    warmup_share=0.05,
    pairs_per_step=16,
    sentences_per_pair=3,
    token_noise=0.0,
    augmented_share=0.0,
)
NEW = Preset(
    optim=MUON,
    weight_decay=0.1,
    label_smoothing_factor=0.1,
    eval_steps=0.2,
    warmup_share=0.05,
    pairs_per_step=64,
    sentences_per_pair=2,  # monolingual sentences are new, where the pairs have been seen many times
    token_noise=0.1,
    augmented_share=0.1,
)

# Times the square root of the number of pairs.
_NEW_EPOCHS = {
    "supervised run": {"cpu": 1_750, "bf16": 2_625, "gpu": 7_000},
    "joint run": {"cpu": 1_400, "bf16": 2_800, "gpu": 5_600},
    "supervised phase": {"cpu": 700, "bf16": 930, "gpu": 2_800},
}
_PASSES_THAT_MEMORISE = 4
_STEPS_WORTH_AUGMENTING = 500
_STEPS_WORTH_PHASES = 50
_PARALLEL_PASSES, _MONOLINGUAL_PASSES = 3, 2  # the most that trained models make
_CPU_TOKENS = 180_000  # of each corpus, that trained models read on a CPU
_SLOW_EVAL_STEPS = 0.5  # on a CPU, an evaluation of trained models takes minutes
_DISTILLATION_WEIGHT = 0.2
_SAMPLED_TOKENS = 768
_ACTIVATION_BYTES = 64  # for each token, layer and unit of width


@dataclass(frozen=True, kw_only=True)
class Settings(LossSettings, BatchSettings):
    """The value of each option that shapes a run. `SemiSupervisedConfig` explains them."""

    backoff: str
    max_oov_ratio: float | None
    max_sentence_tokens: int
    max_steps: int  # -1 under a time budget
    num_train_epochs: float | None
    time_budget: float | None
    supervised_steps: int | None  # None where a time budget's clock decides them
    optim: str
    learning_rate: float
    warmup_steps: float
    weight_decay: float
    bf16: bool
    fp16: bool
    extend_vocabulary: str
    trim_vocabulary: bool
    lora_rank: int | None
    lora_alpha: int | None
    logging_steps: float
    eval_strategy: str
    eval_steps: float
    save_steps: float
    load_best_model_at_end: bool
    collapse_ratio: float
    round_trip_beams: int
    lowercase: bool
    fast_path: bool

    def __str__(self) -> str:
        return " ".join(f"{name}={value}" for name, value in sorted(asdict(self).items()) if value not in (None, ""))


def _slice_tokens(model: TranslationPair, device: torch.device) -> int:
    if device.type != "cuda":
        return CPU_SLICE_TOKENS
    configs = [direction.model.config for direction in model.directions.values()]
    per_token = max(getattr(c, "hidden_size", 1_024) * getattr(c, "num_hidden_layers", 12) for c in configs)
    fitting = torch.cuda.get_device_properties(device).total_memory // 8 // (per_token * _ACTIVATION_BYTES)
    return min(max(fitting, 1_024), 65_536)


def untrained_roles(model: TranslationPair) -> list[str]:
    """The models whose biases and norms still hold the constants that they were made with. Loss cannot tell."""

    def vectors(module: nn.Module) -> list[Tensor]:
        layers = (one for one in module.modules() if not isinstance(one, nn.RNNBase | nn.RNNCellBase))
        return [weight for layer in layers for weight in layer.parameters(recurse=False) if weight.ndim == 1]

    return [role for role, own in model.directions.items() if all(one.min() == one.max() for one in vectors(own.model))]


def _defaults(
    config: SemiSupervisedConfig, corpora: Corpora, untrained: list[str], value: Callable[[str], Any]
) -> dict[str, Callable[[], Any]]:
    """A rule for each option's default. Rules read other options through `value`, and never ask who set them."""
    preset, method, model = NEW if untrained else TRAINED, METHODS[config.method], corpora.model
    pairs, is_joint, on_cpu = len(corpora.pairs), corpora.has_joint_steps, config.device.type == "cpu"
    shares, forward = config.world_size * config.gradient_accumulation_steps, model.directions["forward"]
    # Mixed lengths teach better, and cost little where the layers skip padding.
    trained = [one.model for role, one in model.directions.items() if role not in untrained]
    is_packed = bool(untrained) and on_cpu and has_fast_path(forward)

    def batch_size() -> int:
        usual = preset.pairs_per_step * (2 if is_joint else 3) // 2 * (1 if on_cpu else 2 if pairs < 100_000 else 6)
        return max((min(usual, max(pairs // 8, 8)) if untrained else usual) // shares, 1)

    def learning_rate() -> float:
        if not untrained:
            return min(fine_tuning_rate(one, bool(config.lora_rank)) for one in trained)
        width = max(
            getattr(one.model.config, "hidden_size", 512) for one in map(model.directions.__getitem__, untrained)
        )
        return min(1 / width, 0.01) if value("optim") == MUON else min(0.35 / width, 0.002)

    def sizes() -> tuple[BatchSize, BatchSize]:
        return step_sizes(
            value("per_device_train_batch_size"), value("monolingual_batch_size"), config.batch_tokens, shares
        )

    def epoch_steps() -> int:
        return steps_per_epoch(corpora, *sizes())

    def affordable_passes(tokens: float, most: int) -> float:
        return min(_CPU_TOKENS * (100 if not on_cpu else 2 if value("bf16") else 1) / (tokens or 1), most)

    def fine_tuning_steps() -> tuple[float, float]:
        """Of trained models: the steps that the pairs call for, and the joint ones that the monolingual text does."""
        for_pairs = max(affordable_passes(int(corpora.lengths.sum()), _PARALLEL_PASSES), 1) * epoch_steps()
        passes = affordable_passes(math.prod(corpora.monolingual_size), _MONOLINGUAL_PASSES)
        return for_pairs * bool(pairs), passes * steps_per_pass(corpora, sizes()[1])

    def new_epochs(part: str) -> float:
        """The smaller the corpus, the more passes new models need."""
        hardware = "gpu" if not on_cpu else "bf16" if value("bf16") else "cpu"
        return min(max(_NEW_EPOCHS[part][hardware] / math.sqrt(pairs or 1), 2), 200)

    def epochs() -> float:
        if untrained:
            return new_epochs("joint run" if is_joint else "supervised run")
        if not corpora.monolingual:
            return _PARALLEL_PASSES
        for_pairs, joint = fine_tuning_steps()
        in_phases = (epoch_steps() * bool(pairs) + joint) / (1 - min(value("closing_share"), 0.5))
        return max(for_pairs, in_phases) / epoch_steps()

    def is_short() -> bool:
        return 0 < value("max_steps") < _STEPS_WORTH_PHASES

    def token_noise() -> float:
        passes = epochs() if value("time_budget") else value("max_steps") / epoch_steps()
        return preset.token_noise if passes >= _PASSES_THAT_MEMORISE else 0.0

    def supervised_steps() -> int | None:
        readers = (one for one in model.directions.values() if one.source_lang in corpora.backoffs)
        # A translator must have learnt to read stand-ins before it is frozen.
        lacks_backoff = any(one.saved_settings.get("backoff") != corpora.backoff_name for one in readers)
        if not (pairs and is_joint):
            return 0
        if untrained or (lacks_backoff and value("frozen_translator")):
            if value("time_budget"):
                return None
            needed = max(new_epochs("supervised phase") * epoch_steps(), value("max_steps") / 3)
            return int(min(needed, SUPERVISED_SHARE * value("max_steps")))
        if is_short() or value("time_budget") or not corpora.monolingual:
            return 0
        steps, (for_pairs, joint) = value("max_steps"), fine_tuning_steps()
        spare = min(steps * (1 - value("closing_share")) - joint, for_pairs)
        return int(max(spare, min(epoch_steps(), SUPERVISED_SHARE * steps)))

    def top_k_share() -> float:
        """Once no text is new, better latents are all that a step can add."""
        if is_short():
            return 1.0
        if value("time_budget") or not corpora.monolingual:
            return method.top_k_share
        joint = value("max_steps") * (1 - value("closing_share")) - value("supervised_steps")
        return max(round(1 - steps_per_pass(corpora, sizes()[1]) / max(joint, 1), 2), method.top_k_share)

    def sampled_softmax() -> int:
        usual = _SAMPLED_TOKENS if is_packed and model.is_new and len(forward.tokenizer) > 4 * _SAMPLED_TOKENS else 0
        return usual if method.sampled_softmax is None else method.sampled_softmax

    constants = asdict(preset) | asdict(method) | {"data_seed": config.seed, "extend_vocabulary": "subwords"}
    constants |= {"slice_tokens": _slice_tokens(model, config.device), "backoff": corpora.backoff_name}
    return {name: partial(constants.get, name) for name in constants} | {
        "optim": lambda: SCALED_ADAMW if not untrained and all(map(has_large_weights, trained)) else preset.optim,
        "synthetic_tag": lambda: method.synthetic_tag if pairs else "",  # real input would never be learnt
        # With no pairs to hold them, models stay near their start by learning its translations too.
        "frozen_translator": lambda: method.frozen_translator or (config.method == ROUND_TRIP and not pairs),
        "translator_weight": lambda: (
            method.translator_weight or (_DISTILLATION_WEIGHT if value("frozen_translator") and not pairs else 0.0)
        ),
        "top_k_share": top_k_share,
        "closing_share": lambda: method.closing_share if pairs and is_joint else 0.0,
        "round_trip_beams": lambda: 4 if on_cpu and trained else 8,
        "sampled_softmax": sampled_softmax,
        "per_device_train_batch_size": batch_size,
        "monolingual_batch_size": lambda: (
            None if config.batch_tokens else preset.sentences_per_pair * value("per_device_train_batch_size")
        ),
        "train_sampling_strategy": lambda: "random" if is_packed and not config.batch_tokens else "group_by_length",
        "learning_rate": learning_rate,
        "bf16": lambda: not value("fp16") and (config.mixed_precision == "bf16" or has_native_bf16(on_cpu)),
        "fp16": lambda: config.fp16 or (config.bf16 is None and config.mixed_precision == "fp16"),
        "num_train_epochs": lambda: (
            None if value("time_budget") else config.max_steps / epoch_steps() if config.max_steps > 0 else epochs()
        ),
        "max_steps": lambda: -1 if value("time_budget") else math.ceil(value("num_train_epochs") * epoch_steps()),
        "warmup_steps": lambda: (
            preset.warmup_share if value("time_budget") else int(value("max_steps") * preset.warmup_share)
        ),
        "supervised_steps": supervised_steps,
        "word_dropout": token_noise,
        "augmented_share": lambda: 0.0 if 0 < value("max_steps") < _STEPS_WORTH_AUGMENTING else preset.augmented_share,
        "subword_dropout": lambda: token_noise() if model.is_new else 0.0,  # other tokenizers may have no merges
        "eval_strategy": lambda: (
            "no" if not corpora.text.dev_sets else "epoch" if config.save_strategy == "epoch" else "steps"
        ),
        "eval_steps": lambda: config.save_steps or (_SLOW_EVAL_STEPS if on_cpu and trained else preset.eval_steps),
        "save_steps": lambda: value("eval_steps"),
        "load_best_model_at_end": lambda: value("eval_strategy") != "no" and config.save_strategy != "no",
    }


def resolve(
    config: SemiSupervisedConfig, corpora: Corpora, untrained: list[str], stored: dict[str, Any] | None = None
) -> Settings:
    """An option takes the user's value, or else the one that a resumed run has `stored`, or else its default."""
    names = [one.name for one in fields(Settings)]
    given = plain_values(config, (name for name in names if name not in ("fp16", "backoff")))
    given = {name: one for name, one in given.items() if one not in (None, -1)}
    has_own_length = given.keys() & LENGTH_OPTIONS
    values = {name: one for name, one in (stored or {}).items() if not (has_own_length and name in LENGTH_OPTIONS)}
    values = {name: one for name, one in values.items() if name not in ("fp16", "backoff")} | given

    def value(name: str) -> Any:
        if name not in values:
            values[name] = rules[name]() if name in rules else None
        return values[name]

    rules = _defaults(config, corpora, untrained, value)
    if value("top_k_share") == 0:  # no step would search k latents
        values |= {"k": 1, "top_k_share": 1.0}
    if not corpora.pairs and (value("supervised_steps") or value("closing_share")):
        raise InputError("supervised_steps and closing_share need parallel text, and there is none.")
    if value("fp16") and config.device.type == "cpu":
        raise InputError("fp16 needs a GPU, where Accelerate scales the loss. Use bf16, or neither.")
    for direction in corpora.model.directions.values() if value("subword_dropout") else ():
        merged_from(direction.tokenizer)  # refuses another kind of tokenizer before the run begins
    return Settings(**{name: value(name) for name in names})


def schedule_for(settings: Settings, corpora: Corpora, stored: dict[str, Any] | None = None) -> Schedule:
    """`stored` is the schedule of a resumed run. It holds unless the run's length has changed."""
    learners = bool(settings.translator_weight) + bool(settings.reconstructor_weight)
    size = (
        settings.monolingual_batch_size or settings.per_device_train_batch_size
    ) / settings.per_device_train_batch_size
    costs = [
        joint_step_cost(k, settings.posterior_samples, learners, size * len(corpora.monolingual))
        for k in (1, settings.k)
    ]
    costs = [1.0, *(cost + size / 2 * bool(corpora.synthetic) for cost in costs), 1.0]
    phases = (settings.k, settings.top_k_share) if corpora.has_joint_steps else (0, 1.0)
    seconds = settings.time_budget and settings.time_budget * 60
    schedule = Schedule(
        *phases,
        costs,
        settings.supervised_steps if corpora.has_joint_steps else 0,
        seconds,
        settings.closing_share * corpora.has_joint_steps,
    )
    schedule.set_steps(UNKNOWN_STEPS if seconds else settings.max_steps)
    if stored and seconds and stored["seconds"] == seconds:
        return replace(schedule, **stored)
    return replace(schedule, **{name: stored[name] for name in ("timings", "phase_started")}) if stored else schedule


def trainer_arguments(config: SemiSupervisedConfig, settings: Settings) -> SemiSupervisedConfig:
    """A copy of the config with the settings filled in, as the Trainer needs it."""
    args, steps = copy.copy(config), UNKNOWN_STEPS if settings.time_budget else settings.max_steps
    intervals = {name: getattr(settings, name) for name in ("logging_steps", "eval_steps", "save_steps")}
    args.__dict__.update(
        asdict(settings) | {name: math.ceil(one * steps if one < 1 else one) for name, one in intervals.items()},
        max_steps=steps,
        num_train_epochs=settings.num_train_epochs or 1,
        optim=settings.optim if settings.optim in OWN_OPTIMIZERS else OptimizerNames(settings.optim),
        eval_strategy=IntervalStrategy(settings.eval_strategy),
        use_cpu=config.device.type == "cpu",
        ddp_find_unused_parameters=True,
        ddp_broadcast_buffers=False,
        hub_strategy=HubStrategy.END,
        enable_jit_checkpoint=False,  # it saves in the middle of a step; SaveOnInterrupt does its job
    )
    if config.greater_is_better is None:
        args.greater_is_better = not config.metric_for_best_model.endswith("loss")
    return args
