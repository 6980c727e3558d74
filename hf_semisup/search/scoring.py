"""Teacher-forced scoring: log P(target | source), summed over tokens, EOS included."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput

from hf_semisup.corpus.batching import within_budget
from hf_semisup.models.direction import Direction, Tokens
from hf_semisup.search.attention import our_attention
from hf_semisup.search.head import Head
from hf_semisup.search.kernels import quick_dropout
from hf_semisup.search.packing import PackedLayout, Packing, padded, run_packed
from hf_semisup.versions import is_checkpointing

Example = tuple[Tokens, Tokens]

CPU_SLICE_TOKENS = 3_072

_FAST_FAMILIES = {"bart", "m2m_100", "marian", "mbart", "mt5", "t5"}
_MAX_TREE_TOKENS = 1_024  # attention within a prefix tree is quadratic
_STOCK_LOGITS = 1 << 25
_checked: WeakKeyDictionary[nn.Module, bool] = WeakKeyDictionary()

logger = logging.getLogger(__name__)


@contextmanager
def without_dropout(model: nn.Module) -> Iterator[None]:
    """Evaluation mode without gradients. Each module gets its own mode back."""
    training = [module for module in model.modules() if module.training]
    try:
        for module in training:
            vars(module)["training"] = False  # `eval()` takes a millisecond, and a step needs it many times
        with torch.no_grad():
            yield
    finally:
        for module in training:
            vars(module)["training"] = True


def same_random_state(device: torch.device) -> AbstractContextManager[None]:
    """For work that must not change the random numbers that training sees."""
    return torch.random.fork_rng(devices=[device] if device.type == "cuda" else [])


def token_count(example: Example) -> int:
    return len(example[0]) + len(example[1])


@dataclass(frozen=True)
class _Rows:
    """Examples sorted by source and target, padded, with each distinct source once."""

    order: list[int]
    sources: np.ndarray
    real_sources: np.ndarray
    groups: np.ndarray
    targets: np.ndarray
    real_targets: np.ndarray
    decoder_inputs: np.ndarray

    @classmethod
    def of(cls, direction: Direction, examples: list[Example], word_dropout: float) -> "_Rows":
        order = sorted(range(len(examples)), key=examples.__getitem__)
        sources: list[Tokens] = []
        groups, tree_tokens = [], 0
        for index in order:
            source, target = examples[index]
            if not sources or source != sources[-1] or tree_tokens > _MAX_TREE_TOKENS:
                sources.append(source)
                tree_tokens = 0
            tree_tokens += len(target)
            groups.append(len(sources) - 1)
        targets, real = padded([examples[index][1] for index in order], direction.pad_token)
        inputs = np.insert(targets[:, :-1], 0, direction.start_token, axis=1)
        read, real_read = padded(sources, direction.pad_token)
        if word_dropout:
            for tokens in (read, inputs[:, 1:]):
                tokens[(torch.rand(tokens.shape) < word_dropout).numpy()] = direction.pad_token
        return cls(order, read, real_read, np.array(groups), targets, real, inputs)

    def totals(self, token_scores: Tensor) -> Tensor:
        """[rows, length] to a sum for each example, in the order given."""
        device = token_scores.device
        sums = token_scores.where(torch.from_numpy(self.real_targets).to(device), 0).sum(1)
        return sums.index_select(0, torch.from_numpy(np.argsort(self.order)).to(device))


def packed_log_probs(
    direction: Direction, examples: list[Example], smoothing: float = 0.0, sampled: int = 0, word_dropout: float = 0.0
) -> Tensor:
    model, rows = direction.model, _Rows.of(direction, examples, word_dropout)
    head = Head.of(model)
    device = head.weight.device
    sources, targets, places = Packing.of_examples(
        rows.real_sources, rows.targets, rows.real_targets, rows.groups, head.weight
    )
    with our_attention(model), quick_dropout(model, device):
        encoded = run_packed(model.get_encoder(), rows.sources, PackedLayout(sources))
        layout = PackedLayout(targets, sources)
        hidden = run_packed(
            model.get_decoder(), rows.decoder_inputs, layout, encoder_hidden_states=encoded, use_cache=False
        )
    labels = torch.from_numpy(rows.targets).to(device).take(targets.from_input)
    if sampled:
        head, labels = head.sampled(labels, sampled)
    scores = head.token_log_probs(hidden[:, 0], labels, smoothing)
    return rows.totals(scores.index_select(0, torch.from_numpy(places).to(device).flatten()).view(places.shape))


def stock_log_probs(
    direction: Direction, examples: list[Example], smoothing: float = 0.0, word_dropout: float = 0.0
) -> Tensor:
    """The same through the model's own `forward`, for any encoder-decoder."""
    model, rows = direction.model, _Rows.of(direction, examples, word_dropout)
    sources, mask, groups, inputs, labels = (
        torch.from_numpy(array).to(model.device)
        for array in (rows.sources, rows.real_sources.astype(np.int64), rows.groups, rows.decoder_inputs, rows.targets)
    )
    encoded = model.get_encoder()(input_ids=sources, attention_mask=mask)[0]
    size = max(_STOCK_LOGITS // (labels.shape[1] * len(direction.tokenizer)), 1)
    parts = []
    for group, decoder_input, label in zip(groups.split(size), inputs.split(size), labels.split(size), strict=True):
        logits = model(
            encoder_outputs=BaseModelOutput(last_hidden_state=encoded.index_select(0, group)),
            attention_mask=mask[group],
            decoder_input_ids=decoder_input,
            use_cache=False,
        ).logits
        everything = logits.log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))
        scores = everything.gather(2, label[..., None])[..., 0]
        if smoothing:
            shift = smoothing * (everything.mean(-1) - scores)
            scores = scores + (shift - shift.detach())
        parts.append(scores)
    return rows.totals(torch.cat(parts))


def has_fast_path(direction: Direction) -> bool:
    """Whether our attention and output layer give this model's own scores. Tried once for each model."""
    model = direction.model
    if model.config.model_type not in _FAST_FAMILIES or type(model.get_output_embeddings()) is not nn.Linear:
        return False
    if model not in _checked:
        short, long = direction.encode_targets(["a", "a b c"])
        probe = [(source, target) for source in direction.encode_sources(["a", "c b a"]) for target in (short, long)]
        with without_dropout(model), torch.autocast(model.device.type, enabled=False):
            stock = stock_log_probs(direction, probe)
            tolerance = max(1e-4, 4 * torch.finfo(model.dtype).eps)
            _checked[model] = torch.allclose(packed_log_probs(direction, probe), stock, rtol=tolerance, atol=1e-3)
        if not _checked[model]:
            logger.warning(
                "The %s model does not behave like its family, so it takes the slower stock path.", direction.name
            )
    return _checked[model]


def log_probs(
    direction: Direction, examples: list[Example], smoothing: float = 0.0, sampled: int = 0, word_dropout: float = 0.0
) -> Tensor:
    """[examples] log-probabilities. With `smoothing` the values stay, and the gradient is label-smoothed.

    With `sampled`, the fast path estimates them from so many tokens beside the examples' own.
    `word_dropout` is the share of tokens that the model reads as padding, in the source and in the target so far.
    """
    # Checkpointed layers run again during the backward pass, when our hooks are gone.
    recomputes = torch.is_grad_enabled() and is_checkpointing(direction.model)
    if recomputes or not has_fast_path(direction):
        return stock_log_probs(direction, examples, smoothing, word_dropout)
    return packed_log_probs(direction, examples, smoothing, sampled, word_dropout)


def fixed_log_probs(direction: Direction, examples: list[Example], slice_tokens: int = CPU_SLICE_TOKENS) -> Tensor:
    """The same without dropout or gradients, for any number of examples."""
    with without_dropout(direction.model):
        parts = [log_probs(direction, part) for part in within_budget(examples, token_count, slice_tokens)]
    return torch.cat(parts) if parts else torch.zeros(0, device=direction.model.device)
