"""The settings that a run chooses for itself from its data, models and hardware."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from transformers import IntervalStrategy
from transformers.training_args import OptimizerNames

from hf_semisup.config import MUON, SemiSupervisedConfig
from hf_semisup.corpus.batching import BatchSize
from hf_semisup.methods import DEFAULT_METHOD, EXACT
from hf_semisup.models.pair import TranslationPair
from hf_semisup.models.subword_dropout import merged_from
from hf_semisup.options import LENGTH_OPTIONS
from hf_semisup.search.scoring import CPU_SLICE_TOKENS, fixed_log_probs, has_fast_path
from hf_semisup.training.corpora import Corpora
from hf_semisup.training.step import examples_of

SUPERVISED_SHARE = 0.5
_TOKEN_NOISE = 0.1
_PASSES_THAT_MEMORISE = 4

_ACTIVATION_BYTES = 64  # for each token, layer and unit of width
_PROBE_PAIRS = 32
_SAMPLED_TOKENS = 768
_UNTRAINED_LOSS_SHARE = 0.9
_BLIND_NATS = 0.005


def slice_tokens_for(model: TranslationPair, device: torch.device) -> int:
    if device.type != "cuda":
        return CPU_SLICE_TOKENS
    configs = [direction.model.config for direction in model.directions.values()]
    per_token = max(getattr(c, "hidden_size", 1_024) * getattr(c, "num_hidden_layers", 12) for c in configs)
    fitting = torch.cuda.get_device_properties(device).total_memory // 8 // (per_token * _ACTIVATION_BYTES)
    return min(max(fitting, 1_024), 65_536)


def is_untrained(model: TranslationPair, corpora: Corpora) -> bool:
    """Whether a model predicts the parallel text hardly better than a guess, or no better than from wrong sources."""
    for role, direction in model.directions.items():
        examples = examples_of(direction, role, corpora.pairs.sample(_PROBE_PAIRS))
        mismatched = [(examples[index - 1][0], target) for index, (_, target) in enumerate(examples)]
        tokens = sum(len(target) for _, target in examples)
        loss, blind = (-fixed_log_probs(direction, rows).sum() / tokens for rows in (examples, mismatched))
        is_blind = len(examples) >= _PROBE_PAIRS // 2 and abs(blind - loss) < _BLIND_NATS
        if is_blind or loss > _UNTRAINED_LOSS_SHARE * math.log(len(direction.tokenizer)):
            return True
    return False


def _sentences_from_scratch(pairs: int, has_joint_steps: bool, args: SemiSupervisedConfig) -> float:
    """How many pairs to show untrained models. The smaller the corpus, the more passes it needs."""
    per_root = 1_400 if has_joint_steps else 1_750  # joint steps cost several times as much
    speed = 4 if args.device.type != "cpu" else 1.5 if args.bf16 else 1
    return max(per_root * math.sqrt(pairs) * speed, 2 * pairs)


def _rate_from_scratch(model: TranslationPair, optimiser: str) -> float:
    width = max(getattr(direction.model.config, "hidden_size", 512) for direction in model.directions.values())
    return min(1 / width, 0.01) if optimiser == MUON else min(0.35 / width, 0.002)


@dataclass(frozen=True)
class Plan:
    values: dict[str, Any]  # of every option that a run can choose
    left_open: set[str]  # those that the user did not set
    untrained: bool

    def apply(self, args: SemiSupervisedConfig, stored: dict[str, Any] | None = None) -> None:
        """Fill in the open options, from `stored` if an earlier part of the run chose them."""
        kept = dict(stored or {})
        if not self.left_open.issuperset(LENGTH_OPTIONS):  # the user has given the run a length of their own
            kept = {name: value for name, value in kept.items() if name not in LENGTH_OPTIONS}
        args.fill({name: kept.get(name, self.values[name]) for name in self.left_open})
        args.eval_strategy = IntervalStrategy(args.eval_strategy)
        args.optim = MUON if args.optim == MUON else OptimizerNames(args.optim)


def choose(args: SemiSupervisedConfig, model: TranslationPair, corpora: Corpora, has_dev: bool) -> Plan:
    untrained = model.is_new or (bool(corpora.pairs) and is_untrained(model, corpora))
    plan = Plan({"bf16": args.bf16, "max_steps": args.max_steps}, set(), untrained)
    if args.precision_is_automatic:
        plan.left_open.add("bf16")

    def settle(name: str, default: Any) -> Any:
        if (value := getattr(args, name)) is None:
            value = default
            plan.left_open.add(name)
        return plan.values.setdefault(name, value)

    pairs, on_cpu = len(corpora.pairs), args.device.type == "cpu"
    shares = args.world_size * args.gradient_accumulation_steps
    # Monolingual sentences are new where the pairs have been seen many times, so they get most of a step.
    favours_text = untrained and corpora.has_joint_steps and not (args.per_device_train_batch_size or args.batch_tokens)
    usual_pairs = (64 if favours_text else 96) * (1 if on_cpu else 2 if pairs < 100_000 else 6)
    step_pairs = min(usual_pairs, max(pairs // 8, 8)) if untrained else 32
    batch = settle("per_device_train_batch_size", max(step_pairs // shares, 1))
    settle("monolingual_batch_size", 2 * batch if favours_text else None)
    # Mixed lengths teach better, and cost little where the layers skip padding.
    is_new_and_packed = model.is_new and on_cpu and has_fast_path(model.directions["forward"])
    settle("train_sampling_strategy", "random" if is_new_and_packed and not args.batch_tokens else "group_by_length")
    is_large = len(model.directions["forward"].tokenizer) > 4 * _SAMPLED_TOKENS
    settle("sampled_softmax", _SAMPLED_TOKENS if is_new_and_packed and is_large and args.method != EXACT else 0)
    optimiser = settle("optim", MUON if untrained else "adamw_torch_fused")
    fine_tuning_rate = 5e-4 if args.lora_rank else 5e-5
    settle("learning_rate", _rate_from_scratch(model, optimiser) if untrained else fine_tuning_rate)
    settle("weight_decay", 0.1 if model.is_new else 0.0)
    settle("label_smoothing_factor", 0.1 if model.is_new else 0.0)
    settle("slice_tokens", slice_tokens_for(model, args.device))

    # While the models are poor, more sentences are worth more than better latents.
    is_greedy = untrained and args.method == DEFAULT_METHOD and "k" in args.from_method
    settle("top_k_share", 0.0 if is_greedy else 1.0)

    usual_epochs = 3.0
    if untrained and pairs:
        usual_epochs = min(_sentences_from_scratch(pairs, corpora.has_joint_steps, args) / pairs, 200)
    epochs, steps = settle("num_train_epochs", usual_epochs), args.max_steps
    if settle("time_budget", None) is None and steps < 0:
        size = BatchSize((args.batch_tokens or batch) * shares, in_tokens=bool(args.batch_tokens))
        epoch_steps = len(size.cut(corpora.lengths.argsort(), corpora.lengths))
        steps = math.ceil(epochs * epoch_steps)
        plan.values["max_steps"] = steps
    passes = epochs if args.max_steps < 0 or args.batch_tokens else steps * batch * shares / max(pairs, 1)
    noise = _TOKEN_NOISE if model.is_new and passes >= _PASSES_THAT_MEMORISE else 0.0
    settle("word_dropout", noise)
    if settle("subword_dropout", noise):
        for direction in model.directions.values():
            merged_from(direction.tokenizer)  # refuses another kind of tokenizer before the run begins
    if args.max_steps < 0:
        plan.left_open.add("max_steps")
    settle("warmup_steps", (0.05 if steps < 0 else steps // 20) if untrained else 0)
    first_steps = int(steps * SUPERVISED_SHARE) if steps > 0 else None  # a time budget finds them by the clock
    readers = [one for one in model.directions.values() if one.source_lang in corpora.backoffs]
    is_practised = all(one.saved_settings.get("backoff") == corpora.backoff_name for one in readers)
    must_learn_first = untrained or (args.frozen_translator and not is_practised)
    settle("supervised_steps", first_steps if must_learn_first and corpora.has_joint_steps else 0)

    strategy = settle("eval_strategy", ("epoch" if args.save_strategy == "epoch" else "steps") if has_dev else "no")
    settle("save_steps", settle("eval_steps", args.save_steps or (0.2 if untrained else 0.1)))
    settle("load_best_model_at_end", strategy != "no" and args.save_strategy != "no")
    return plan
