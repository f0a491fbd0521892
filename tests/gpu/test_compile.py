"""Compile the kernels for real GPUs, from the very launches that the package makes. No GPU is needed."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from transnets.kernels.documents import Documents, Shelf

triton = pytest.importorskip("triton", reason="needs Triton, which is built for Linux only")

SHARED_MEMORY = 99 * 1024  # the least that a program may take on any GPU from sm_80 on
PAPER, LARGEST = (100, 3, 64), (4096, 16, 1024)


def compile_all(capability):
    from triton.backends.compiler import GPUTarget

    from transnets.kernels.gpu import GpuKernel
    from transnets.kernels.gpu_join import gpu_join

    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(driver)
    launch, kernels = triton.JITFunction.run, []

    def compile_only(kernel, *arguments, **options):
        kernels.append(launch(kernel, *arguments, **options | {"warmup": True}))

    triton.JITFunction.run = compile_only
    small, large = torch.zeros(2, dtype=torch.int32), torch.zeros(2, dtype=torch.int64)
    documents = Documents(torch.zeros(2, 1000, dtype=torch.uint16), small)
    for shape, packed, exact in (PAPER, 0, 0), ((2, *PAPER), 1, 0), (LARGEST, 1, 0), (PAPER, 0, 1):
        kernel = GpuKernel(torch.zeros(2, shape[-1]), bool(packed))
        scores, positions = kernel.forward(documents, torch.empty(shape), exact)
    kernel.backward(documents, positions, scores, torch.Size(PAPER), exact)
    gpu_join(Shelf(documents.tokens, large, large, small), small, large, small, 1000)
    return dict(zip(["fast", "packed", "largest", "exact", "gradient", "join"], kernels, strict=True))


@pytest.mark.parametrize(("capability", "product"), [(80, "mma.sync"), (90, "wgmma.mma_async")])
def test_the_kernels_compile_and_use_tensor_cores_unless_exact(capability, product):
    # In a process of its own, because the interpreter alters Triton's modules.
    command = [sys.executable, "-m", "tests.gpu.test_compile", str(capability)]
    kernels = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]))
    for name, (ptx, shared) in kernels.items():
        assert f".target sm_{capability}" in ptx
        assert shared <= SHARED_MEMORY
        assert "atom." not in ptx
        if name in ("fast", "packed", "largest"):
            assert product in ptx
            assert ".f32.f16.f16" in ptx
        else:
            assert "mma" not in ptx


if __name__ == "__main__":
    compiled = compile_all(int(sys.argv[1]))
    print(
        json.dumps({name: (kernel.asm["ptx"], kernel.metadata.shared) for name, kernel in compiled.items()})
    )
