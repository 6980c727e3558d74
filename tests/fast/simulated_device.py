"""An accelerator made of Python. Its tensors hold CPU memory, and it counts what a real one would be slowed by.

Importing this registers the device for good, so do that only in a process of its own.
"""

import contextlib
import traceback
from collections import Counter

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

aten = torch.ops.aten
# Their result, or its shape, is a value that the host must have.
WAITING = {aten._local_scalar_dense, aten.nonzero, aten.equal, aten.masked_select, aten._unique2, aten.bincount}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}

# By kind and by the place in the package that caused it. Only `transfer.upload` copies to a device without a wait.
events = Counter()


class Module(_DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16]

    def device(self, _):
        return contextlib.nullcontext()


_setup_privateuseone_for_python_backend("simulated", Module())
torch.__future__.set_swap_module_params_on_conversion(True)
torch.accelerator.empty_cache = lambda: None  # it has no allocator to ask
DEVICE = torch.device("simulated:0")


def note(kind):
    frames = traceback.walk_stack(None)
    names = (f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}" for frame, _ in frames)
    ours = (name.removeprefix("hf_semisup.") for name in names if name.startswith("hf_semisup"))
    if (place := next(ours, "")) == "fast.transfer.upload":
        kind, place = "upload", next(ours)
    events[kind, place] += 1


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, held.shape, device=DEVICE, **layout)
        tensor.held = held
        return tensor

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return execute(operation, args, kwargs or {})


def execute(operation, args, kwargs):
    tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, torch.Tensor)]
    reads_device = any(isinstance(one, DeviceTensor) for one in tensors)
    reads_host = any(not isinstance(one, DeviceTensor) and one.ndim for one in tensors)  # scalars go anywhere
    kind, wanted = operation.overloadpacket, kwargs.get("device")
    writes_device = reads_device if wanted is None else wanted.type == DEVICE.type
    if not (reads_device or writes_device):
        return operation(*args, **kwargs)
    if kind is aten.copy_:
        writes_device = isinstance(args[0], DeviceTensor)
    if kind in (aten._to_copy, aten.copy_) and not writes_device:
        note("wait")
    elif reads_host:
        is_copy = kind in (aten._to_copy, aten.copy_) or (kind in INDEXING and isinstance(args[0], DeviceTensor))
        note("wait" if is_copy else "mixed")
    elif kind in WAITING or (kind in INDEXING and any(one.dtype == torch.bool for one in tensors[1:])):
        note("wait")
    args, kwargs = tree_map_only(DeviceTensor, lambda one: one.held, (args, kwargs))
    result = operation(*args, **kwargs | ({} if wanted is None else {"device": torch.device("cpu")}))
    if operation._schema.is_mutable:
        given = {id(getattr(one, "held", one)): one for one in tensors}
        return tree_map_only(torch.Tensor, lambda one: given[id(one)], result)
    return tree_map_only(torch.Tensor, DeviceTensor, result) if writes_device else result


class Simulation(TorchDispatchMode):
    """Also catches the operations that make a tensor on the device from none."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return execute(operation, args, kwargs or {})


def copy_from_host(source, target, non_blocking=False):
    note("wait")
    target.held.copy_(source)
    return target


# `torch.tensor(..., device=)` goes to the device's kernels without passing a mode.
kernels = torch.library.Library("aten", "IMPL")
kernels.impl("_copy_from", copy_from_host, "PrivateUse1")
kernels.impl(
    "empty_strided",
    lambda size, stride, dtype=None, **_: DeviceTensor(torch.empty_strided(size, stride, dtype=dtype)),
    "PrivateUse1",
)
