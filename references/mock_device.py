"""A stand-in for a GPU. It computes on the CPU, but has CUDA's rules for mixing devices."""

from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")
aten = torch.ops.aten
_TAKE_CPU_INDICES = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_WAIT = {aten._local_scalar_dense, aten.nonzero, aten._unique2, aten.equal}
_NOT_ON_MPS = {aten._linalg_eigh, aten._linalg_svd, aten.linalg_pinv}
"""They have no MPS kernel in torch's native_functions.yaml."""


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, held.shape, **layout, dtype=held.dtype, device=DEVICE
        )
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise RuntimeError("the tensor has outlived its device")

    def tolist(self):
        return self.cpu().tolist()


class Operations(TorchDispatchMode):
    def __init__(self, like_mps=False):
        super().__init__()
        self.like_mps = like_mps
        self.n_waits = self.n_operations = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), operation.overloadpacket
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
        wrappers = {id(t.held): t for t in tensors if isinstance(t, OnDevice)}
        there = kwargs["device"] == DEVICE if kwargs.get("device") else bool(wrappers)
        if not there and not wrappers:
            return operation(*args, **kwargs)

        strangers = [t for t in tensors if not isinstance(t, OnDevice) and t.ndim]
        if name in _TAKE_CPU_INDICES and isinstance(args[0], OnDevice):
            strangers = [t for t in strangers if not any(t is index for index in args[1])]
        if name is aten.copy_:
            there = isinstance(args[0], OnDevice)
        elif strangers and wrappers:
            raise RuntimeError(f"{operation} got tensors on two devices")
        if kwargs.get("generator") is not None:
            raise RuntimeError(f"{operation} got a generator of the CPU")
        by_mask = name in _TAKE_CPU_INDICES and any(t.dtype == torch.bool for t in tensors[1:])
        self.n_waits += name in _WAIT or by_mask or not there
        self.n_operations += 1

        if kwargs.get("device"):
            kwargs["device"] = torch.device("cpu")
        args, kwargs = tree_map_only(OnDevice, lambda t: t.held, (args, kwargs))
        result = operation(*args, **kwargs)
        if not there:
            return result
        if self.like_mps:
            if name in _NOT_ON_MPS:
                raise NotImplementedError(f"MPS has no {operation}")
            if any(getattr(t, "dtype", None) == torch.float64 for t in tree_leaves(result)):
                raise TypeError(f"MPS has no float64 for {operation}")
        return tree_map_only(
            torch.Tensor, lambda t: wrappers[id(t)] if id(t) in wrappers else OnDevice(t), result
        )


class _Constructors(TorchFunctionMode):
    """These make their tensors without the dispatcher."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.Tensor.new_tensor and isinstance(args[0], OnDevice):
            return args[0].held.new_tensor(*args[1:], **kwargs).to(DEVICE)
        if function in (torch.tensor, torch.as_tensor) and kwargs.get("device") == DEVICE:
            return function(*args, **kwargs | {"device": "cpu"}).to(DEVICE)
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = tuple(torch.tensor(i) if i.__class__ is list and i else i for i in index)
            value = [
                torch.tensor(v, dtype=args[0].dtype) if isinstance(v, int | float) else v
                for v in args[2:]
            ]
            args = (args[0], index, *value)
        return function(*args, **kwargs)


@contextmanager
def mock_device(like_mps=False):
    with _Constructors(), Operations(like_mps) as operations:
        yield operations
