"""Quicker versions of stock operations, switched on for the length of a block."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

Function = Callable[[Tensor], Tensor]

_ROWS_HINT = 256
_TINY = 1e-20
_WORTH_INT8 = 1 << 17  # weights in a layer; a smaller one gains less than it takes to round its inputs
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


def gains_from_int8(weight: Tensor) -> bool:
    return _HAS_ONEDNN and _is_cpu_float32(weight) and weight.numel() >= _WORTH_INT8


class Linear(Protocol):
    def __call__(self, inputs: Tensor, spare: Tensor | None = None, /) -> Tensor:
        """`spare` is memory of the result's shape, which may be used for it."""


def _int8_linear(weight: Tensor, bias: Tensor | None) -> Linear:
    """Each row of the weight and of the input has its own scale. Weights get 7 bits, or AVX2's sums would overflow."""
    # Inputs tend to be large where their weights are small, as in T5. Evening out the columns evens out both.
    columns = weight.square().mean(0).sqrt_().clamp_(min=_TINY)
    weight = weight / columns
    scales = _largest(weight)[:, 0] / 63
    packed = torch.ops.onednn.qlinear_prepack(
        weight.div_(scales[:, None]).round_().char(), [_ROWS_HINT, weight.shape[1]]
    )
    zeros = torch.zeros(len(weight), dtype=torch.long)

    def linear(inputs: Tensor, _: Tensor | None = None) -> Tensor:
        rows = inputs.flatten(0, -2) * columns
        row_scales = _largest(rows) / 127
        small = np.empty((-(-len(rows) // 8) * 8, rows.shape[1]), np.uint8)  # fewer shapes to compile
        small[: len(rows)] = rows.mul_(row_scales.reciprocal()).add_(128.5).numpy()  # numpy casts far faster
        found = torch.ops.onednn.qlinear_pointwise(
            torch.from_numpy(small), 1.0, 128, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )[: len(rows)]
        found = found.mul_(row_scales) if bias is None else torch.addcmul(bias, found, row_scales, out=found)
        return found.unflatten(0, inputs.shape[:-1])

    return linear


def _largest(rows: Tensor) -> Tensor:
    return rows.abs().amax(1, keepdim=True).clamp_(min=_TINY)


def prepacked_linear(weight: Tensor, bias: Tensor | None, int8: bool = False) -> Linear:
    """A linear layer without gradients, its weights cast or packed once. `int8` allows that where it is quicker."""
    if int8 and gains_from_int8(weight):
        return _int8_linear(weight.detach(), bias)
    if _is_cpu_float32(weight) and _HAS_WIDE_ONEDNN:
        # Stock float32 products go to MKL, which uses no AVX-512 on AMD processors.
        packed = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), _ROWS_HINT)
        return lambda inputs, _=None: torch.ops.mkldnn._linear_pointwise(inputs, packed, bias, "none", [], "")
    dtype = compute_dtype(weight)
    cast_weight, cast_bias = weight.detach().to(dtype), None if bias is None else bias.detach().to(dtype)

    def linear(inputs: Tensor, spare: Tensor | None = None) -> Tensor:
        if spare is None or spare.dtype != dtype:
            return nn.functional.linear(inputs.to(dtype), cast_weight, cast_bias)
        if cast_bias is None:
            return torch.mm(inputs.to(dtype), cast_weight.T, out=spare)
        return torch.addmm(cast_bias, inputs.to(dtype), cast_weight.T, out=spare)

    return linear


def _is_plain_linear(module: nn.Module) -> bool:
    return type(module) is nn.Linear and "forward" not in vars(module)


def fused_linear(*layers: Any, int8: bool) -> Function:
    """The layers' outputs side by side, from one product unless they have adapters."""
    if not all(map(_is_plain_linear, layers)):
        return layers[0] if len(layers) == 1 else lambda inputs: torch.cat([layer(inputs) for layer in layers], -1)
    if len(layers) == 1:
        return prepacked_linear(layers[0].weight, layers[0].bias, int8)
    bias = None if layers[0].bias is None else torch.cat([layer.bias for layer in layers])
    return prepacked_linear(torch.cat([layer.weight for layer in layers]), bias, int8)


@contextmanager
def _replaced_forwards(forwards: dict[nn.Module, Function]) -> Iterator[None]:
    try:
        for module, forward in forwards.items():
            vars(module)["forward"] = forward
        yield
    finally:
        for module in forwards:
            vars(module).pop("forward", None)


def prepacked_linears(*stacks: nn.Module, int8: bool) -> AbstractContextManager[None]:
    """Run plain linear layers through `prepacked_linear`. Their weights must not change inside the block."""

    def on_first_use(layer: Any) -> Function:
        packed = cache(lambda: prepacked_linear(layer.weight, layer.bias, int8))
        return lambda inputs: packed()(inputs)

    layers = (layer for stack in stacks for layer in stack.modules() if _is_plain_linear(layer))
    return _replaced_forwards({layer: on_first_use(layer) for layer in layers})


def _rms_norm(norm: Any, hidden: Tensor) -> Tensor:
    return nn.functional.rms_norm(hidden, norm.weight.shape, norm.weight.to(hidden.dtype), norm.variance_epsilon)


def _fused_forward(module: nn.Module) -> Function | None:
    """One operation for a module that transformers spells out in many."""
    kind = type(module).__name__
    if kind == "NewGELUActivation":
        return partial(nn.functional.gelu, approximate="tanh")
    return partial(_rms_norm, module) if kind.endswith("T5LayerNorm") else None


def fused_modules(model: nn.Module) -> AbstractContextManager[None]:
    modules = (module for module in model.modules() if "forward" not in vars(module))
    return _replaced_forwards({module: forward for module in modules if (forward := _fused_forward(module))})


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
