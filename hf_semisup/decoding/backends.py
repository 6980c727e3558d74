"""One interface to the stock and the fast code, and the probe that chooses between them."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from transformers import GenerationConfig

from hf_semisup.decoding import stock
from hf_semisup.fast import backend as fast
from hf_semisup.fast.attention import without_cudnn_attention
from hf_semisup.models.direction import Direction
from hf_semisup.models.tokens import PaddedExamples, Search
from hf_semisup.versions import is_checkpointing

_PROBE_SOURCES = ["a", "c b a"]
_PROBE_STEPS = 3
_APPROXIMATE_NATS = 0.75  # over those steps
_probed: WeakKeyDictionary[nn.Module, dict[tuple[torch.device, str], bool]] = WeakKeyDictionary()

logger = logging.getLogger(__name__)


class Backend(Protocol):
    """The modules `decoding.stock` and `fast.backend` are the two."""

    def log_probs(self, direction: Direction, rows: PaddedExamples, smoothing: float = 0.0, sampled: int = 0) -> Tensor:
        """See `scoring.log_probs`."""

    def searching(self, direction: Direction, approximate: bool = False) -> AbstractContextManager[Search]:
        """See `search.search`. The weights must not change inside the block."""


@contextmanager
def eval_mode(model: nn.Module) -> Iterator[None]:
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


def preserve_random_state(device: torch.device) -> AbstractContextManager[None]:
    """For work that must not change the random numbers that training sees."""
    return torch.random.fork_rng(devices=[device] if device.type == "cuda" else [])


def _searched_scores(backend: Backend, direction: Direction, approximate: bool = False) -> Tensor:
    """[2, hypotheses] of a greedy and a beam search: their stock scores, and those that the search claims.

    Hypotheses may tie, so their tokens are not compared.
    """
    sources, own = direction.encode_sources(_PROBE_SOURCES), direction.model.generation_config
    off = {name: value for name, value in fast.STOCK_ONLY.items() if getattr(own, name, None)}
    found = []
    with backend.searching(direction, approximate) as search:
        for k in (1, 2):
            chosen = {"num_beams": k, "num_return_sequences": k, "forced_eos_token_id": None}
            found += search(sources, [_PROBE_STEPS] * len(sources), direction.generation_settings(**chosen, **off))
    examples = [(source, one.tokens) for source, row in zip(sources * 2, found, strict=True) for one in row]
    rescored = stock.log_probs(direction, PaddedExamples.of(direction, examples))
    claimed = [one.log_prob for row in found for one in row]
    return torch.stack([rescored, rescored if None in claimed else rescored.new_tensor(claimed)])


def _check_fast(direction: Direction) -> None:
    sources, targets = direction.encode_sources(_PROBE_SOURCES), direction.encode_targets(["a", "a b c"])
    fixed = PaddedExamples.of(direction, [(source, target) for source in sources for target in targets])
    searched = _searched_scores(fast, direction)
    try:
        stock_searched = _searched_scores(stock, direction)
    except RuntimeError:  # as 5.17's beam search does with separate vocabularies
        stock_searched = searched[0].expand_as(searched)
    found, expected = [fast.log_probs(direction, fixed), searched], [stock.log_probs(direction, fixed), stock_searched]
    tolerance = max(1e-4, 4 * torch.finfo(direction.model.dtype).eps)
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=1e-3, msg="its results differ")


def _check_approximate(direction: Direction) -> None:
    rescored, claimed = _searched_scores(fast, direction, approximate=True)
    torch.testing.assert_close(claimed, rescored, rtol=0, atol=_APPROXIMATE_NATS, msg="its scores are too far off")


def _passes(direction: Direction, check: Callable[[Direction], None], instead: str) -> bool:
    """Tried once for each model and device."""
    model = direction.model
    passed, key = _probed.setdefault(model, {}), (model.device, check.__name__)
    if key not in passed:
        passed[key] = False
        try:
            with eval_mode(model), torch.autocast(model.device.type, enabled=False), without_cudnn_attention():
                check(direction)
            passed[key] = True
        except Exception as error:  # whatever went wrong, the slower way may still work
            logger.warning(
                "The %s model takes the slower %s, as the fast one fails: %s", direction.name, instead, error
            )
    return passed[key]


def has_fast_path(direction: Direction) -> bool:
    """Whether the fast backend scores and searches as the stock one does."""
    return direction.fast_path and fast.supports(direction) and _passes(direction, _check_fast, "stock path")


def has_approximate_search(direction: Direction) -> bool:
    """Whether the fast backend has one on this device, and it stays near the model's own scores."""
    is_offered = direction.model.device.type == "cpu" and has_fast_path(direction)
    return is_offered and _passes(direction, _check_approximate, "exact search")


@contextmanager
def backend_for(direction: Direction, settings: GenerationConfig | None = None) -> Iterator[Backend]:
    """The backend for a search with these settings or, without any, for scoring. Use it inside the block."""
    # Checkpointed layers run again during the backward pass. The fast backend's hooks are gone by then, and cuDNN's
    # attention must still be off.
    recomputes = torch.is_grad_enabled() and is_checkpointing(direction.model)
    is_fast = not recomputes and (settings is None or fast.supports_fast_search(settings)) and has_fast_path(direction)
    with without_cudnn_attention(restores=not recomputes):
        yield fast if is_fast else stock
