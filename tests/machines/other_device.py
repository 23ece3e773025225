"""Run as a program: the journey of each config on a device that is not the CPU.

The device is torch's spare backend, with tensors that compute on the CPU. Like a GPU's, they refuse
to meet a CPU tensor or to become a numpy array; like MPS's, they have no float64. Setting it up
cannot be undone, hence a process of its own.
"""

import sys
from pathlib import Path

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

aten = torch.ops.aten
MAY_MIX = (
    aten.copy_,
    aten._to_copy,
    aten.index,
    aten.index_put_,
    aten.index_put,
    aten._index_put_impl_,
)


class Remote(torch.Tensor):
    has_float64 = False

    @staticmethod
    def __new__(cls, inner):
        assert cls.has_float64 or inner.dtype != torch.float64
        tensor = torch.Tensor._make_wrapper_subclass(
            cls,
            inner.shape,
            inner.stride(),
            inner.storage_offset(),
            dtype=inner.dtype,
            device=DEVICE,
        )
        tensor.inner = inner
        return tensor

    def tolist(self):
        return self.inner.tolist()

    def __deepcopy__(self, memo):
        return memo.setdefault(id(self), self.detach().clone().requires_grad_(self.requires_grad))

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return compute(operator, args, kwargs or {})


class Creating(TorchDispatchMode):
    """Catches the calls that make a tensor on the device from nothing, or from the CPU."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if (
            operator.overloadpacket is aten.to
        ):  # in inference mode, it comes with its device unnamed
            with self:
                return operator.decompose(*args, **kwargs or {})
        return compute(operator, args, kwargs or {})


class FromLists(TorchFunctionMode):
    """These make their tensor out of the dispatcher's sight."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.Tensor.__getitem__ and isinstance(args[1], tuple):
            args = args[0], tuple(torch.tensor(v) if isinstance(v, list) else v for v in args[1])
        if function is torch.Tensor.new_tensor:
            return torch.tensor(args[1], dtype=args[0].dtype).to(args[0].device)
        if function in (torch.tensor, torch.as_tensor) and kwargs.get("device"):
            return function(*args, **kwargs | {"device": None}).to(kwargs["device"])
        return function(*args, **kwargs)


def compute(operator, args, kwargs):
    tensors = [value for value in tree_leaves((args, kwargs)) if isinstance(value, torch.Tensor)]
    remote, target = [t for t in tensors if isinstance(t, Remote)], kwargs.get("device")
    if not remote and getattr(target, "type", "cpu") != DEVICE.type:
        return operator(*args, **kwargs)
    local = [t for t in tensors if not isinstance(t, Remote) and t.ndim]
    if local and operator.overloadpacket not in MAY_MIX and target is None:
        raise RuntimeError(f"{operator} got tensors of two devices")
    assert not kwargs.get("non_blocking"), "only CUDA copies safely without waiting"
    owners = {id(t.inner if isinstance(t, Remote) else t): t for t in tensors}
    inner_args, inner_kwargs = tree_map(
        lambda v: v.inner if isinstance(v, Remote) else v, (args, kwargs)
    )
    if target is not None:
        inner_kwargs["device"] = torch.device("cpu")
    result = operator(*inner_args, **inner_kwargs)
    if getattr(target, "type", None) == "cpu":
        return result

    def wrapped(value):
        if not isinstance(value, torch.Tensor):
            return value
        if operator._schema.is_mutable and id(value) in owners:
            return owners[id(value)]
        with torch.inference_mode(value.is_inference()):
            return Remote(value)

    return tree_map(wrapped, result)


if __name__ == "__main__":
    import detcli.runtimes.device
    from tests.machines.journey import CONFIGS, HUB_CONFIGS, journey

    _setup_privateuseone_for_python_backend("remote")
    DEVICE = torch.device("remote", 0)
    torch.remote.get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]
    detcli.runtimes.device._named = lambda name, rank: DEVICE
    for config in sys.argv[3:] or CONFIGS:
        Remote.has_float64 = config in HUB_CONFIGS  # transformers avoids it on MPS by name
        with Creating(), FromLists():
            run = journey(config, sys.argv[1], Path(sys.argv[2], config), "auto")
        assert config in HUB_CONFIGS or detcli.export(run.folder).compared
        print(config, flush=True)
