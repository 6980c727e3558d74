"""The settings that a run chooses for itself from its data, models and hardware."""

import math
from typing import Any

import torch

from hf_semisup.config import MUON, SemiSupervisedConfig
from hf_semisup.corpus.batching import BatchSize
from hf_semisup.models.pair import TranslationPair
from hf_semisup.search.scoring import fixed_log_probs
from hf_semisup.training.corpora import Corpora

SUPERVISED_SHARE = 0.25

_CPU_SLICE_TOKENS = 3_072
_ACTIVATION_BYTES = 64  # for each token, layer and unit of width
_PROBE_PAIRS = 32
_UNTRAINED_LOSS_SHARE = 0.9


def slice_tokens_for(model: TranslationPair, device: torch.device) -> int:
    if device.type != "cuda":
        return _CPU_SLICE_TOKENS
    configs = [direction.model.config for direction in model.directions.values()]
    per_token = max(getattr(c, "hidden_size", 1_024) * getattr(c, "num_hidden_layers", 12) for c in configs)
    fitting = torch.cuda.get_device_properties(device).total_memory // 8 // (per_token * _ACTIVATION_BYTES)
    return min(max(fitting, 1_024), 65_536)


def is_untrained(model: TranslationPair, corpora: Corpora) -> bool:
    """Whether a model predicts the parallel text hardly better than a uniform guess."""
    sides = list(map(list, zip(*corpora.pairs[:: len(corpora.pairs) // _PROBE_PAIRS + 1], strict=True)))
    for direction, (sources, targets) in zip(model.directions.values(), (sides, sides[::-1]), strict=True):
        examples = list(zip(direction.encode_sources(sources), direction.encode_targets(targets), strict=True))
        loss = -fixed_log_probs(direction, examples, _CPU_SLICE_TOKENS).sum() / sum(len(one[1]) for one in examples)
        if loss > _UNTRAINED_LOSS_SHARE * math.log(len(direction.tokenizer)):
            return True
    return False


def _sentences_from_scratch(pairs: int, has_joint_steps: bool, on_cpu: bool) -> float:
    """How many pairs to show untrained models. Small corpora need many passes; monolingual text delays overfitting."""
    return max(1_900 * math.sqrt(pairs) * (1 if on_cpu else 3), 2 * pairs) * (1.5 if has_joint_steps else 1)


def choose(args: SemiSupervisedConfig, model: TranslationPair, corpora: Corpora, has_dev: bool) -> dict[str, Any]:
    """A value for each option that the user left open."""
    chosen: dict[str, Any] = {}

    def settle(name: str, default: Any) -> Any:
        given = getattr(args, name)
        return chosen.setdefault(name, default) if given is None else given

    pairs, on_cpu = len(corpora.pairs), args.device.type == "cpu"
    untrained = model.is_new or is_untrained(model, corpora)
    shares = args.world_size * args.gradient_accumulation_steps
    step_pairs = min(128 if on_cpu or pairs < 100_000 else 512, max(pairs // 8, 8)) if untrained else 32
    batch = settle("per_device_train_batch_size", max(step_pairs // shares, 1))
    optimiser = settle("optim", MUON if untrained else "adamw_torch_fused")
    settle("learning_rate", {(True, True): 3e-3, (True, False): 7e-4}.get((untrained, optimiser == MUON), 5e-5))
    settle("weight_decay", 0.05 if model.is_new else 0.0)
    settle("label_smoothing_factor", 0.1 if model.is_new else 0.0)
    settle("slice_tokens", slice_tokens_for(model, args.device))

    steps = args.max_steps
    if steps < 0 and args.time_budget is None:
        size = BatchSize((args.batch_tokens or batch) * shares, in_tokens=bool(args.batch_tokens))
        epoch_steps = len(size.cut(sorted(range(pairs), key=corpora.lengths.__getitem__), corpora.lengths))
        epochs = min(_sentences_from_scratch(pairs, corpora.has_joint_steps, on_cpu) / pairs, 200) if untrained else 3
        steps = chosen["max_steps"] = math.ceil((args.num_train_epochs or epochs) * epoch_steps)
    settle("num_train_epochs", 3.0)  # the Trainer wants a number, and max_steps overrides it
    settle("warmup_steps", (0.05 if steps < 0 else steps // 20) if untrained else 0)
    if not (untrained and corpora.has_joint_steps):
        settle("supervised_steps", 0)
    elif steps > 0:
        settle("supervised_steps", int(steps * SUPERVISED_SHARE))

    strategy = settle("eval_strategy", ("epoch" if args.save_strategy == "epoch" else "steps") if has_dev else "no")
    settle("save_steps", settle("eval_steps", 0.1))
    settle("load_best_model_at_end", strategy != "no" and args.save_strategy != "no")
    return {**chosen, "untrained": untrained}
