"""The device's tensors: each wraps one on the host, and all operations go through `run`."""

from functools import partial

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.second_device.queue import QUEUE

KIND = "second"
aten = torch.ops.aten
# The host needs their result, or its shape.
_BLOCKING = {aten._local_scalar_dense, aten.equal, aten.nonzero, aten.masked_select, aten._unique2}
_TAKE_HOST_INDICES = {aten.index, aten.index_put_, aten._index_put_impl_}
_FACTORIES = (
    *(aten.empty.memory_format, aten.empty_strided.default),
    *(aten.arange.default, aten.arange.start, aten.arange.start_step),
)
_IN_HALF = (aten.conv2d.default, aten.linear.default, aten.matmul.default, aten.scaled_dot_product_attention.default)
_IN_FULL = (aten.layer_norm.default, aten.softmax.int, aten.log_softmax.int)
_libraries = []


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values, device):
        layout = (values.shape, values.stride(), values.storage_offset())
        with torch.inference_mode(values.is_inference()):
            tensor = torch.Tensor._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=device)
        tensor.on_host = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return run(operation, *args, **(kwargs or {}))

    def __repr__(self):
        return f"{self.device}: {self.on_host}"

    def tolist(self):
        return self.cpu().tolist()

    def record_stream(self, stream):
        pass


def run(operation, *args, **kwargs):
    if operation is aten.copy_.default:
        return _copy(*args, **kwargs)
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    devices = {each.device for each in tensors if each.ndim or isinstance(each, DeviceTensor)}
    if len(devices) > 1 and operation.overloadpacket not in _TAKE_HOST_INDICES:
        raise RuntimeError(f"{operation} expected all tensors on one device, but found {devices}")
    if len(devices) > 1 or operation.overloadpacket in _BLOCKING or _has_mask_index(operation, tensors):
        QUEUE.drain()
    device = _indexed(kwargs.get("device") or next(each for each in devices if each.type == KIND))
    if operation is aten._to_copy.default and device.type == "cpu":
        target = torch.empty_like(args[0].on_host, dtype=kwargs.get("dtype"))
        return _copy(target, args[0], kwargs.get("non_blocking", False))
    if operation is aten.convolution_overrideable.default:
        operation = aten.convolution.default
    given = {id(getattr(each, "on_host", each)): each for each in tensors}
    args, kwargs = tree_map_only(DeviceTensor, lambda each: each.on_host, (args, kwargs))
    if "device" in kwargs:
        kwargs |= {"device": torch.device("cpu"), "pin_memory": False}
    results = operation(*args, **kwargs)
    if device.type == "cpu":
        return results
    return tree_map_only(
        torch.Tensor, lambda each: given[id(each)] if id(each) in given else DeviceTensor(each, device), results
    )


def _has_mask_index(operation, tensors):
    return operation.overloadpacket is aten.index and any(each.dtype == torch.bool for each in tensors[1:])


def _copy(target, source, non_blocking=False):
    to_device, from_device = isinstance(target, DeviceTensor), isinstance(source, DeviceTensor)
    if to_device and not from_device and torch._C._is_alias_of(target.on_host, source):
        return target  # gloo hands DDP its own sum, unwrapped
    if from_device and not to_device and non_blocking:
        return QUEUE.download(target, source.on_host)
    is_pinned = getattr(source, "pinned", False)
    if to_device != from_device and not (non_blocking and is_pinned):
        QUEUE.drain()
    getattr(target, "on_host", target).copy_(getattr(source, "on_host", source))
    return target


def _indexed(device):
    is_open = device.type == KIND and device.index is None
    return torch.device(KIND, torch.get_device_module(KIND).current_device()) if is_open else device


def _autocast(operation, in_half, *args, **kwargs):
    dtype = torch.get_autocast_dtype(KIND) if in_half else torch.float32
    args = tree_map_only(torch.Tensor, lambda each: each.to(dtype) if each.is_floating_point() else each, args)
    with torch.autocast(KIND, enabled=False):
        return operation(*args, **kwargs)


def _pinned(tensor):
    tensor.pinned = True
    return tensor


def register():
    """Teach torch to make these tensors, to autocast them, and to pin memory for them."""
    _libraries.extend([kernels := torch.library.Library("aten", "IMPL"), others := torch.library.Library("_", "IMPL")])
    for operation in _FACTORIES:
        kernels.impl(operation, partial(run, operation), "PrivateUse1")
    kernels.impl("_copy_from", lambda source, target, non_blocking=False: _copy(target, source), "PrivateUse1")
    others.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for operation in (*_IN_HALF, *_IN_FULL):
        kernels.impl(operation, partial(_autocast, operation, operation in _IN_HALF), "AutocastPrivateUse1")
    torch._C._set_only_lift_cpu_tensors(True)

    empty = torch.empty
    torch.empty = lambda *shape, pin_memory=False, **options: empty(*shape, **options)
    torch.Tensor.pin_memory = lambda tensor: _pinned(tensor.clone())
    torch.Tensor.is_pinned = lambda tensor: getattr(tensor, "pinned", False)
