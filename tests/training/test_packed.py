import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from transnets.kernels.documents import Documents
from transnets.models.model import Batch
from transnets.training.packed import ALIGNMENT, leaves, pack, split


@settings(max_examples=40)
@given(size=st.integers(1, 9), steps=st.integers(1, 4), limit=st.integers(1, 9), skipped=st.integers(0, 2))
def test_packed_batches_unpack_to_the_split_ones(size, steps, limit, skipped):
    def column(dtype, *shape):
        return (100 * torch.rand((skipped + steps) * size, *shape)).to(dtype)[skipped * size :]

    numbers = column(torch.int32), column(torch.int64), column(torch.float32), column(torch.float64)
    text = Documents(column(torch.uint16, limit), column(torch.int32))
    block = Batch(*numbers, column(torch.float32, 3), None, text, text)
    packed = list(pack(block, size))
    assert len(packed) == steps
    for step, ((memory, unpack), expected) in enumerate(zip(packed, split(block, size), strict=True)):
        found = unpack(memory)
        assert found.review is None
        assert found.item.tolist() == block.item[step * size :][:size].tolist()
        torch.testing.assert_close(leaves(found), leaves(expected), rtol=0, atol=0)
        assert all(leaf.data_ptr() % ALIGNMENT == 0 for leaf in leaves(found))
