"""Linear layers: several fused into one product, and for a search, with their weights packed once."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hf_semisup.fast.kernels import Function, large_cast

_ROWS_HINT = 256
_TINY = 1e-20
_WEIGHTS_AT_ONCE = 1 << 17
_WORTH_INT8 = 1 << 17  # weights in a layer; a smaller one gains less than it takes to round its inputs
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
_HAS_WIDE_ONEDNN = _HAS_ONEDNN and torch.backends.cpu.get_cpu_capability() == "AVX512"
_HAS_ONEDNN_BF16 = _HAS_WIDE_ONEDNN and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def round_up(count: int) -> int:
    """The next of four sizes in each doubling. oneDNN compiles a kernel for every new shape."""
    step = 1 << max(count.bit_length() - 3, 0)
    return -(-count // step) * step


def compute_dtype(weight: Tensor) -> torch.dtype:
    """The precision of a matrix product with this weight, here and now."""
    device = weight.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype


def _has_onednn_product(weight: Tensor) -> bool:
    """Stock float32 products go to MKL, which uses no AVX-512 on AMD processors."""
    dtype = compute_dtype(weight)
    is_offered = dtype == torch.float32 or (dtype == torch.bfloat16 and _HAS_ONEDNN_BF16)
    return weight.is_cpu and _HAS_WIDE_ONEDNN and is_offered


def compiles_shapes(weight: Tensor) -> bool:
    """Whether products with this weight go to oneDNN, so that row counts are worth rounding."""
    return _has_onednn_product(weight) or (weight.is_cpu and compute_dtype(weight).itemsize < 4)


def gains_from_int8(weight: Tensor) -> bool:
    return _HAS_ONEDNN and weight.is_cpu and weight.dtype == torch.float32 and weight.numel() >= _WORTH_INT8


def _largest(rows: Tensor) -> Tensor:
    return torch.maximum(rows.amax(1, keepdim=True), rows.amin(1, keepdim=True).neg_()).clamp_(min=_TINY)


def int8_linear(weight: Tensor, bias: Tensor | None, offset: Tensor | float = 0.0) -> Function:
    """With `weight - offset`. Each of its rows and of the input's has its own scale. The result is float32.

    Weights get 7 bits, or AVX2's sums would overflow.
    """
    blocks, small = (
        weight.split(max(_WEIGHTS_AT_ONCE // weight.shape[1], 1)),
        torch.empty_like(weight, dtype=torch.int8),
    )
    # Inputs tend to be large where their weights are small, as in T5. Evening out the columns evens out both.
    columns = torch.stack([(block - offset).square_().sum(0) for block in blocks]).sum(0).sqrt_().clamp_(min=_TINY)
    steps = []
    for block, into in zip(blocks, small.split(len(blocks[0])), strict=True):
        evened = (block - offset).div_(columns)
        steps.append(_largest(evened) / 63)
        into.copy_(evened.div_(steps[-1]).round_())
    packed, scales = torch.ops.onednn.qlinear_prepack(small, [_ROWS_HINT, weight.shape[1]]), torch.cat(steps)[:, 0]
    zeros, middle = torch.zeros(len(weight), dtype=torch.long), torch.tensor(128.5)

    def linear(inputs: Tensor) -> Tensor:
        rows = inputs * columns
        row_scales = _largest(rows).div_(127)
        rounded = rows.mul_(row_scales.reciprocal()).add_(middle).numpy().astype(np.uint8)  # numpy casts far faster
        found = torch.ops.onednn.qlinear_pointwise(
            torch.from_numpy(rounded), 1.0, 128, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return found.mul_(row_scales) if bias is None else torch.addcmul(bias, found, row_scales, out=found)

    return linear


def product(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A linear layer in the precision of its weight."""
    inputs, bias = inputs.to(weight.dtype), None if bias is None else bias.to(weight.dtype)
    if torch.is_grad_enabled() or not _has_onednn_product(weight):
        return nn.functional.linear(inputs, weight, bias)
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


def packed_linear(weight: Tensor, bias: Tensor | None) -> Function:
    """Without gradients, its weights cast and packed once."""
    dtype = compute_dtype(weight)
    cast_weight, cast_bias = large_cast(weight, dtype), None if bias is None else bias.detach().to(dtype)
    if not _has_onednn_product(weight):
        return lambda inputs: nn.functional.linear(inputs.to(dtype), cast_weight, cast_bias)
    packed = torch.ops.mkldnn._reorder_linear_weight(cast_weight, _ROWS_HINT)
    return lambda inputs: torch.ops.mkldnn._linear_pointwise(inputs.to(dtype), packed, cast_bias, "none", [], "")


def _is_plain(layer: nn.Module) -> bool:
    return type(layer) is nn.Linear and "forward" not in vars(layer)


def _joined(parts: list[Tensor], axis: int = 0) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, axis)


def _bias(layers: tuple[Any, ...]) -> Tensor | None:
    return None if layers[0].bias is None else _joined([layer.bias for layer in layers])


def training_linear(*layers: Any) -> Function:
    """The layers' outputs side by side, from one product unless they have adapters."""

    def fused(inputs: Tensor) -> Tensor:
        dtype = compute_dtype(layers[0].weight)
        return product(inputs, _joined([layer.weight.to(dtype) for layer in layers]), _bias(layers))

    return fused if all(map(_is_plain, layers)) else lambda inputs: _joined([layer(inputs) for layer in layers], -1)


def _merged_weight(layer: Any, merges: bool) -> Tensor | None:
    if _is_plain(layer):
        return layer.weight
    if merges and hasattr(layer, "lora_A"):
        return sum(map(layer.get_delta_weight, layer.active_adapters), layer.weight)
    return None


@torch.no_grad()
def search_linear(*layers: Any, int8: bool, merges: bool) -> Function:
    """The same without gradients. The weights must not change while it is used.

    `int8` allows that precision where it pays, and `merges` a copy of each weight with its LoRA adapters added in.
    """
    weights = [weight for layer in layers if (weight := _merged_weight(layer, merges)) is not None]
    if len(weights) < len(layers):
        return training_linear(*layers)
    weight = _joined(weights)
    return (int8_linear if int8 and gains_from_int8(weight) else packed_linear)(weight, _bias(layers))
