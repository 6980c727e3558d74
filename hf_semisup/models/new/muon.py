"""Muon (Jordan et al. 2024) for the layers' matrices, and AdamW for everything else."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

_MOMENTUM = 0.9
_QUINTIC = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5


def orthogonalised(matrices: Tensor) -> Tensor:
    """[count, rows, columns] with rows <= columns, their singular values moved near 1 by Newton-Schulz steps."""
    linear, cubic, quintic = _QUINTIC
    result = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    for _ in range(_ITERATIONS):
        gram = result @ result.mT
        result = torch.baddbmm(result, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), result, beta=linear)
    return result


def _head_cuts(model: nn.Module) -> dict[int, tuple[int, int]]:
    """For each attention matrix, by its id: the width of a head, and the axis along which the heads lie."""
    return {
        id(layer.weight): (vars(module)["head_dim"], int(name == "out_proj"))
        for module in model.modules()
        for name, layer in module.named_children()
        if name in ("q_proj", "k_proj", "v_proj", "out_proj") and "head_dim" in vars(module)
    }


class Muon(torch.optim.Optimizer):
    """Unlike torch's own, it takes a whole model, and orthogonalises all matrices of one shape at once.

    Each attention head counts as a matrix of its own, which takes a quarter of the work and learns no worse.
    """

    def __init__(self, model: nn.Module, dtype: torch.dtype, weight_decay: float, **adam: Any) -> None:
        heads = {id(module.weight) for name, module in model.named_modules() if name.endswith("lm_head")}
        tables = {id(module.weight) for module in model.modules() if isinstance(module, nn.Embedding)}
        matrices = {id(parameter) for parameter in model.parameters() if parameter.ndim == 2} - heads - tables
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        groups: list[dict[str, Any]] = [
            {"params": [p for p in trained if id(p) in matrices], "muon": True, "by_head": True},
            {"params": [p for p in trained if id(p) not in matrices and p.ndim > 1]},
            {"params": [p for p in trained if p.ndim <= 1], "weight_decay": 0.0},
        ]
        super().__init__(groups, {"muon": False, "weight_decay": weight_decay, **adam})
        self._dtype, self._head_cuts = dtype, _head_cuts(model)

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if parameters := [parameter for parameter in group["params"] if parameter.grad is not None]:
                (self._muon if group["muon"] else self._adamw)(parameters, group)

    def _state(self, parameters: list[Tensor], name: str, make: Callable[[Tensor], Tensor]) -> list[Tensor]:
        for parameter in parameters:
            if name not in self.state[parameter]:
                self.state[parameter][name] = make(parameter)
        return [self.state[parameter][name] for parameter in parameters]

    def _muon(self, parameters: list[Any], group: dict[str, Any]) -> None:
        gradients = [parameter.grad for parameter in parameters]
        momenta = self._state(parameters, "momentum", torch.zeros_like)
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
        alike = defaultdict(list)
        for parameter, update in zip(parameters, torch._foreach_lerp(gradients, momenta, _MOMENTUM), strict=True):
            whole = len(parameter), 0
            cut = self._head_cuts.get(id(parameter), whole) if group.get("by_head") else whole
            alike[parameter.shape, cut].append((parameter, update))
        for (_, (size, axis)), members in alike.items():
            stacked = torch.stack([update for _, update in members]).to(self._dtype)
            heads = stacked.unflatten(1 + axis, (-1, size)).movedim(1 + axis, 1)  # [matrices, heads, rows, columns]
            (rows, columns), updates = heads.shape[2:], heads.flatten(0, 1)
            updates = orthogonalised(updates) if rows <= columns else orthogonalised(updates.mT).mT
            updates = updates.unflatten(0, heads.shape[:2]).movedim(1, 1 + axis).reshape(stacked.shape)
            # This scale gives the update the size of an AdamW one, so both share a learning rate.
            rate = group["lr"] * 0.2 * max(rows, columns) ** 0.5
            updates = updates.to(parameters[0].dtype).contiguous()
            torch._foreach_add_([parameter for parameter, _ in members], updates.unbind(), alpha=-rate)

    def _adamw(self, parameters: list[Any], group: dict[str, Any]) -> None:
        steps = self._state(parameters, "step", lambda parameter: parameter.new_zeros((), dtype=torch.float32))
        for parameter, step in zip(parameters, steps, strict=True):
            self.state[parameter]["step"] = step.to(parameter.device)  # a checkpoint loads them on the CPU
        adamw(
            parameters,
            [parameter.grad for parameter in parameters],
            self._state(parameters, "exp_avg", torch.zeros_like),
            self._state(parameters, "exp_avg_sq", torch.zeros_like),
            [],
            [self.state[parameter]["step"] for parameter in parameters],
            fused=True,
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            maximize=False,
        )
