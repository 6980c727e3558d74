"""Quicker CPU versions of two stock operations, switched on for the length of a block."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_ROWS_HINT = 256
_LARGE_WEIGHT = 1 << 20
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
_HAS_WIDE_ONEDNN = _HAS_ONEDNN and torch.backends.cpu.get_cpu_capability() == "AVX512"


def round_up(count: int) -> int:
    """The next of four sizes in each doubling. oneDNN compiles a kernel for every new shape."""
    step = 1 << max(count.bit_length() - 3, 0)
    return -(-count // step) * step


def compute_dtype(weight: Tensor) -> torch.dtype:
    """The precision of a matrix product with this weight, here and now."""
    device = weight.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype


def _is_cpu_float32(weight: Tensor) -> bool:
    return weight.is_cpu and compute_dtype(weight) == weight.dtype == torch.float32


def compiles_shapes(weight: Tensor) -> bool:
    """Whether products with this weight go to oneDNN, so that row counts are worth rounding."""
    return _HAS_WIDE_ONEDNN if _is_cpu_float32(weight) else weight.is_cpu and compute_dtype(weight).itemsize < 4


def prepacked_linear(weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
    """A linear layer without gradients, its weights cast or packed once."""
    if _is_cpu_float32(weight) and (_HAS_WIDE_ONEDNN or (_HAS_ONEDNN and weight.numel() >= _LARGE_WEIGHT)):
        # Stock float32 products go to MKL, which packs the weight at each call, and uses no AVX-512 on AMD processors.
        packed = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), _ROWS_HINT)
        return lambda inputs: torch.ops.mkldnn._linear_pointwise(inputs, packed, bias, "none", [], "")
    dtype = compute_dtype(weight)
    cast_weight, cast_bias = weight.detach().to(dtype), None if bias is None else bias.detach().to(dtype)
    return lambda inputs: nn.functional.linear(inputs, cast_weight, cast_bias)


@contextmanager
def prepacked_linears(*stacks: nn.Module) -> Iterator[None]:
    """Run plain linear layers through `prepacked_linear`. Their weights must not change inside the block."""
    layers = [
        layer
        for stack in stacks
        for layer in stack.modules()
        if type(layer) is nn.Linear and "forward" not in vars(layer)
    ]
    try:
        for layer in layers:
            vars(layer)["forward"] = prepacked_linear(layer.weight, layer.bias)
        yield
    finally:
        for layer in layers:
            vars(layer).pop("forward", None)


def dropout(inputs: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Dropout from 16 random bits an element. Stock CPU dropout takes as long as seven linear layers."""
    if not training or p == 0:
        return inputs
    # Seeded from torch, whose state checkpoints hold.
    bits = np.random.SFC64(int(torch.randint(1 << 62, ()))).random_raw(inputs.numel() // 4 + 1).view(np.uint16)
    kept = torch.from_numpy((bits[: inputs.numel()] >= round(p * 65_536)).view(np.uint8))
    return inputs * kept.to(inputs.dtype).mul_(1 / (1 - p) if p < 1 else 0).view(inputs.shape)


class _QuickDropout(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (dropout if func is nn.functional.dropout else func)(*args, **(kwargs or {}))


def quick_dropout(model: nn.Module, device: torch.device) -> AbstractContextManager[Any]:
    return _QuickDropout() if model.training and device.type == "cpu" else nullcontext()
