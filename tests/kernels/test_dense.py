"""The fused CPU layers against torch's."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from transnets.kernels.dense import FusedDense

SIZES = st.sampled_from([1, 3, 50, 64, 65, 130])


@settings(max_examples=40)
@given(rows=SIZES, inputs=SIZES, outputs=SIZES, weighted=st.booleans())
def test_values_and_gradients_match_torch(rows, inputs, outputs, weighted):
    torch.manual_seed(0)
    values = torch.randn(inputs if weighted else outputs, rows, requires_grad=True).T
    weight, bias = (
        0.1 * torch.randn(*shape, requires_grad=True) for shape in ((inputs, outputs), (outputs,))
    )
    wanted, upstream = [values, bias, *[weight] * weighted], torch.randn(outputs).expand(rows, -1)
    found, expected = (
        (result, torch.autograd.grad(result, wanted, upstream))
        for result in (
            FusedDense.apply(values, weight if weighted else None, bias),
            ((values @ weight if weighted else values) + bias).tanh(),
        )
    )
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
