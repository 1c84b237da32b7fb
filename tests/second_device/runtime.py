"""The device's counterparts of torch.cuda, of NCCL and of Lightning's accelerator."""

import os
import socket
import time
from contextlib import nullcontext
from types import SimpleNamespace

import torch
import torch.distributed as dist
from lightning.pytorch.accelerators import AcceleratorRegistry, CPUAccelerator
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

from tests.second_device import tensors
from tests.second_device.queue import QUEUE
from tests.second_device.tensors import KIND

BACKEND = "second_ccl"


class Stream:
    def __init__(self, device=None):
        pass

    def wait_stream(self, other):
        pass


class Event:
    def __init__(self, enable_timing=False):
        pass

    def record(self, stream):
        self.moment, self._downloads = QUEUE.place()

    def synchronize(self):
        QUEUE.wait_until(self.moment, self._downloads)

    def elapsed_time(self, later):
        if max(self.moment, later.moment) > time.perf_counter():
            raise RuntimeError("both events must have passed")
        return 1000 * (later.moment - self.moment)


class Runtime(_DummyBackendModule):
    """SECOND_DEVICES lists the devices that this process sees, as CUDA_VISIBLE_DEVICES does."""

    Stream, Event = Stream, Event
    index = 0
    capability = (9, 0)

    def __init__(self):
        self.visible = os.environ.get("SECOND_DEVICES", "0").split(",")
        self.default_generators = [torch.default_generator] * len(self.visible)

    def device_count(self):
        return len(self.visible)

    def current_device(self):
        return self.index

    def set_device(self, index):
        self.index = index

    def get_device_properties(self, device):
        name = self.visible[device.index]
        pci = {"pci_domain_id": 0, "pci_bus_id": int(name), "pci_device_id": 0}
        about = {"name": "Second device", "total_memory": 8 << 30, "uuid": f"{socket.gethostname()}-{name}"}
        return SimpleNamespace(**pci, **about, major=self.capability[0], minor=self.capability[1])

    def get_arch_list(self):
        return ["sm_75", "sm_90"]

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def current_stream(self, device=None):
        return Stream()

    def stream(self, stream):
        return nullcontext()

    device = stream

    def empty_cache(self):
        pass

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)


class Accelerator(CPUAccelerator):
    def setup_device(self, device):
        assert device.type == KIND

    parse_devices = staticmethod(lambda indices: indices)
    get_parallel_devices = staticmethod(lambda indices: [torch.device(KIND, index) for index in indices])
    name = staticmethod(lambda: KIND)


def install():
    """It cannot be undone, so call it in a process of its own."""
    runtime = Runtime()
    _setup_privateuseone_for_python_backend(KIND, runtime)
    tensors.register()
    torch.accelerator.set_device_index = runtime.set_device  # torch cannot call this back in Python
    torch.autograd.set_multithreading_enabled(False)  # it would have a thread for device 0 alone
    torch.cuda.comm.reduce_add = lambda parts, _: sum(each.to(parts[0].device) for each in parts)
    AcceleratorRegistry.register(KIND, Accelerator)
    dist.Backend.register_backend(BACKEND, dist.ProcessGroupGloo, devices=["cpu", KIND])
    dist.Backend.default_device_backend_map[KIND] = BACKEND
    return runtime
