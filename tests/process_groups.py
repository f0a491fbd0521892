"""For workers that a test spawns. It needs torch alone, as the GPU tests do."""

import os

from torch import distributed


def leave_group():
    """End this process. If Python shuts down while gloo's threads still hold tensors, it aborts."""
    distributed.barrier()
    os._exit(0)
