"""One interface to the stock and the fast code, and the probe that chooses between them."""

import logging
from collections.abc import Iterator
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

_PROBE_STEPS = 3
_probed: WeakKeyDictionary[nn.Module, dict[torch.device, bool]] = WeakKeyDictionary()

logger = logging.getLogger(__name__)


class Backend(Protocol):
    """The modules `decoding.stock` and `fast.backend` are the two."""

    def log_probs(self, direction: Direction, rows: PaddedExamples, smoothing: float = 0.0, sampled: int = 0) -> Tensor:
        """See `scoring.log_probs`."""

    def searching(self, direction: Direction) -> AbstractContextManager[Search]:
        """The weights must not change inside the block."""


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


def _probe_scores(backend: Backend, searcher: Backend, direction: Direction) -> Tensor:
    """Scores of fixed examples, and of a search's hypotheses. Those may tie, so their tokens are not compared."""
    sources, targets = direction.encode_sources(["a", "c b a"]), direction.encode_targets(["a", "a b c"])
    fixed = PaddedExamples.of(direction, [(source, target) for source in sources for target in targets])
    own = direction.model.generation_config
    off = {name: value for name, value in fast.STOCK_ONLY.items() if getattr(own, name, None)}
    found = []
    with searcher.searching(direction) as search:
        for k in (1, 2):
            settings = direction.generation_settings(
                num_beams=k, num_return_sequences=k, forced_eos_token_id=None, **off
            )
            found += search(sources, [_PROBE_STEPS] * len(sources), settings)
    examples = [(source, one.tokens) for source, row in zip(sources * 2, found, strict=True) for one in row]
    rescored = stock.log_probs(direction, PaddedExamples.of(direction, examples))
    claimed = [one.log_prob for row in found for one in row]
    searched = rescored if None in claimed else rescored.new_tensor(claimed)
    return torch.cat([backend.log_probs(direction, fixed), rescored, searched])


def has_fast_path(direction: Direction) -> bool:
    """Whether the fast backend scores and searches as the stock one does. Tried once for each model and device."""
    model = direction.model
    if not (direction.fast_path and fast.supports(direction)):
        return False
    passed = _probed.setdefault(model, {})
    if model.device not in passed:
        passed[model.device], tolerance = False, max(1e-4, 4 * torch.finfo(model.dtype).eps)
        try:
            with eval_mode(model), torch.autocast(model.device.type, enabled=False), without_cudnn_attention():
                found = _probe_scores(fast, fast, direction)
                try:
                    expected = _probe_scores(stock, stock, direction)
                except RuntimeError:  # as 5.17's beam search does with separate vocabularies
                    expected = _probe_scores(stock, fast, direction)
            torch.testing.assert_close(found, expected, rtol=tolerance, atol=1e-3, msg="its results differ")
            passed[model.device] = True
        except Exception as error:  # whatever went wrong, the stock backend may still work
            logger.warning("The %s model takes the slower stock path, as the fast one fails: %s", direction.name, error)
    return passed[model.device]


@contextmanager
def backend_for(direction: Direction, settings: GenerationConfig | None = None) -> Iterator[Backend]:
    """The backend for a search with these settings or, without any, for scoring. Use it inside the block."""
    # Checkpointed layers run again during the backward pass. The fast backend's hooks are gone by then, and cuDNN's
    # attention must still be off.
    recomputes = torch.is_grad_enabled() and is_checkpointing(direction.model)
    is_fast = not recomputes and (settings is None or fast.supports_fast_search(settings)) and has_fast_path(direction)
    with without_cudnn_attention(restores=not recomputes):
        yield fast if is_fast else stock
