"""An optimiser whose state is divided among the ranks."""

import inspect
from typing import Any

from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.optim import Optimizer

from hf_semisup.errors import InputError
from hf_semisup.models.new.muon import Muon


class ShardedOptimizer(ZeroRedundancyOptimizer):
    """Steps as the optimiser that it is made from does, and has the same checkpoints."""

    _all_state_dicts: list[dict[str, Any]]

    def __init__(self, optimizer: Optimizer) -> None:
        if isinstance(optimizer, Muon):
            raise InputError("shard_optimizer cannot divide muon. Give --optim adamw_torch_fused, or leave it out.")
        kind = type(optimizer)
        defaults = {name: one for name, one in optimizer.defaults.items() if name in inspect.signature(kind).parameters}
        super().__init__(optimizer.param_groups, kind, **defaults)

    def state_dict(self) -> dict[str, Any]:
        """The whole state, once after `consolidate_state_dict`. Accelerate also asks without that, as it starts."""
        state = super().state_dict() if self._all_state_dicts else Optimizer.state_dict(self)
        self._all_state_dicts = []
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.state.clear()  # a second copy of this rank's part
        self.optim.load_state_dict(self.optim.state_dict())  # puts step counts where a fused optimiser needs them
