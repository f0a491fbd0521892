"""What a CUDA graph does, on a CPU: repeat torch's operations on the same memory, and none of the Python."""

from contextlib import nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from transnets.training import captured


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations, self.overwritten = [], []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        if operation is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        if operation.namespace == "c10d":  # while recording, nothing is sent
            self.operations.append((operation, arguments, options or {}, None))
            future = torch.futures.Future()
            future.set_result(arguments[0])
            return arguments[0], torch._C._distributed_c10d._create_work_from_future(future).boxed()
        for declared, value in zip(operation._schema.arguments, arguments, strict=False):
            if declared.alias_info and declared.alias_info.is_write:
                self.overwritten += [(tensor, tensor.clone()) for tensor in tree_leaves(value)]
        result = operation(*arguments, **options or {})
        if operation.namespace == "aten" and not operation.is_view:
            self.operations.append((operation, arguments, options or {}, result))
        return result

    @torch.no_grad()
    def undo(self):
        for tensor, value in reversed(self.overwritten):
            tensor.copy_(value)

    @torch.no_grad()
    def replay(self):
        for operation, arguments, options, recorded in self.operations:
            result = operation(*arguments, **options)
            if operation.namespace == "c10d":
                torch.distributed.Work.unbox(result[1]).wait()
            elif recorded is not None:
                for target, source in zip(tree_leaves(recorded), tree_leaves(result), strict=True):
                    target.copy_(source)


class TapeRecorder:
    stream = nullcontext

    def __init__(self, device):
        assert device.type == "cpu"

    def record(self, work):
        tape = Tape()
        try:
            with tape:
                work()
        finally:
            tape.undo()
        return tape.replay


def install(patch):
    patch.setattr(captured, "Recorder", TapeRecorder)
    patch.setattr(captured, "GRAPH_DEVICES", ("cpu",))
