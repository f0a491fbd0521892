"""The step through `torch.compile`. Without a GPU, it is compiled for the CPU."""

from functools import partial

import pytest
import torch

from tests.gpu.small import STEPS, assert_same_state, fallbacks, make_batches, make_update, train
from transnets.kernels.checks import FALLBACKS, fast_paths
from transnets.training import update as updating

COMPILE = torch.compile
DEVICE = torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")


def traced(function, options, **others):
    """All that `torch.compile` does but to generate code."""
    return COMPILE(function, backend="aot_eager", **others)


@pytest.fixture(autouse=True)
def _compiles(monkeypatch):
    monkeypatch.setattr(updating, "runs_triton", lambda device: True)
    torch.compiler.reset()
    fast_paths.clear()


@pytest.mark.parametrize(
    "compiler", [traced, pytest.param(COMPILE, marks=[] if DEVICE.type == "cuda" else pytest.mark.slow)]
)
def test_compiled_steps_equal_plain_ones_and_resume_exactly(monkeypatch, recwarn, compiler):
    monkeypatch.setattr(torch, "compile", compiler)
    make, steps = partial(make_update, DEVICE, precision="fast"), make_batches(DEVICE, packed=True)
    assert any(len(batch.item.unique()) < len(batch.item) for batch in make_batches(DEVICE))
    plain, update, resumed = make(), make(long=True), make(long=True)
    losses = train(update, steps[:3])
    assert fast_paths["compiled_layers"]
    assert fast_paths["compiled_rows"]
    for to, origin in (resumed.model, update.model), (resumed, update):
        to.load_state_dict({name: tensor.clone() for name, tensor in origin.state_dict().items()})
    with torch.compiler.set_stance("fail_on_recompile"):
        losses = torch.cat([losses, train(update, steps[3:], 3)])
    torch.testing.assert_close(losses, train(plain, steps), atol=1e-3, rtol=1e-3)
    assert_same_state(update, plain, 1e-3)
    train(resumed, steps[3:], 3)
    assert_same_state(resumed, update, 0)
    assert fallbacks(recwarn) == []


def no_compiler(function, **options):
    raise RuntimeError("no compiler")


def skewed(function, **options):
    """The losses are off by a little, and the rows take two steps."""

    def call(*arguments):
        losses = function(*arguments)
        return {name: 1.01 * loss for name, loss in losses.items()} if losses else function(*arguments)

    return call


@pytest.mark.parametrize("compiler", [no_compiler, skewed])
def test_a_faulty_compiler_leaves_no_trace(monkeypatch, recwarn, compiler):
    monkeypatch.setattr(torch, "compile", compiler)
    updates = [make_update(DEVICE, precision="fast", long=long) for long in (True, False)]
    for update in updates:
        train(update, make_batches(DEVICE, STEPS // 4))
    assert_same_state(*updates, 0)
    expected = [FALLBACKS["compiled_layers"], FALLBACKS["compiled_rows"]]
    assert [line.partition(":")[0] for line in fallbacks(recwarn)] == expected
