"""These tests run on a GPU if there is one. Otherwise Triton's interpreter runs the kernels on the CPU."""

import numpy as np
import pytest
import torch

from tests.gpu import tape
from transnets.kernels import checks


@pytest.fixture(autouse=True)
def _one_thread():
    """At these sizes, threads only wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    return torch.device("cuda", 0)


@pytest.fixture
def device(monkeypatch):
    """A device on which the Triton kernels run."""
    triton = pytest.importorskip("triton", reason="needs Triton, which is built for Linux only")
    if torch.cuda.is_available():
        return torch.device("cuda", 0)
    if triton.__version__.startswith("3.6") and np.lib.NumpyVersion(np.__version__) >= "2.4.0":
        pytest.skip("the interpreter of Triton 3.6 does not work with NumPy 2.4 or later")
    from triton.runtime.interpreter import InterpretedFunction

    def launch(kernel, *arguments, **options):
        return InterpretedFunction(kernel.fn).run(*arguments, **options)

    def call(kernel, *arguments, **options):
        return InterpretedFunction(kernel.fn)(*arguments, **options)

    # TRITON_INTERPRET does the same, but only if set before Triton's first import, which torch may have made.
    monkeypatch.setattr(triton.JITFunction, "run", launch)
    monkeypatch.setattr(triton.JITFunction, "__call__", call)
    monkeypatch.setattr(checks, "TRITON_DEVICES", ("cpu",))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (2**30, 2**30))
    return torch.device("cpu")


@pytest.fixture
def graph_device(monkeypatch):
    """A device on which the step is recorded and replayed."""
    if torch.cuda.is_available():
        return torch.device("cuda", 0)
    tape.install(monkeypatch)
    return torch.device("cpu")
