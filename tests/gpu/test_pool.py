import pytest
import torch

from benchmarks.gpu_data import generated_vectors
from tests.gpu.small import fallbacks
from transnets.kernels import plain
from transnets.kernels.checks import FALLBACKS, alone
from transnets.kernels.documents import Documents
from transnets.kernels.plain import plain_pool
from transnets.kernels.pool import Pool

gpu_kernels = pytest.importorskip(
    "transnets.kernels.gpu", reason="needs Triton, which is built for Linux only"
)
GpuKernel = gpu_kernels.GpuKernel


def make_documents(lengths, limit, words):
    """What lies past a document's end is no valid token, so reading it would show."""
    lengths = torch.tensor(lengths, dtype=torch.int32).clamp(max=limit)
    tokens = torch.randint(words + 1, (len(lengths), limit))
    tokens[torch.arange(limit) >= lengths[:, None]] = words if words == 65_535 else 65_535
    return Documents(tokens.to(torch.uint16), lengths)


def move(documents, device):
    return Documents(*(tensor.to(device) for tensor in documents))


def assert_matches_plain(device, documents, vectors, weight, exact):
    upstream = torch.randn(len(documents.lengths), len(weight))
    expected = plain_pool(documents, vectors, weight.requires_grad_())
    (expected_gradient,) = torch.autograd.grad(expected, weight, upstream)

    kernel, documents = GpuKernel(vectors.to(device)), move(documents, device)
    scores, positions = kernel.forward(documents, weight.detach().to(device), exact)
    gradient = kernel.backward(documents, positions, upstream.to(device), weight.shape, exact)
    torch.testing.assert_close(scores.cpu(), expected, rtol=0, atol=0)
    torch.testing.assert_close(gradient.cpu(), expected_gradient, rtol=1e-4, atol=1e-3)


def whole_numbers(words, *shape):
    """Vectors and filters whose scores are exact in any precision, and often tie."""
    vectors = torch.randint(-2, 3, (words + 1, shape[2])).float()
    vectors[0] = 0
    return vectors, torch.randint(-2, 3, shape).float()


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    ("m", "t", "d", "limit"),
    [(100, 3, 64, 140), (1, 1, 1, 1), (130, 2, 70, 9), (3, 16, 17, 5), (20, 5, 40, 70)],
)
def test_scores_and_gradient_match_and_the_first_of_tied_windows_wins(device, m, t, d, limit, exact):
    documents = make_documents([0, 1, t - 1, t, 63 + t, 64 + t, limit], limit, 30)
    assert_matches_plain(device, documents, *whole_numbers(30, m, t, d), exact)


def test_more_documents_than_a_block_and_the_largest_vocabulary(device):
    documents = make_documents(torch.randint(6, (131,)).tolist(), 5, 65_535)
    assert_matches_plain(device, documents, *whole_numbers(65_535, 2, 1, 3), exact=False)


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    ("m", "t", "d", "limit", "count"),
    [(100, 3, 64, 1000, 500), (4096, 2, 8, 30, 9), (40, 16, 1024, 99, 9), (9, 3, 64, 32_000, 9)],
)
def test_full_sizes(gpu, m, t, d, limit, count, exact):
    documents = make_documents([limit, *torch.randint(limit, (count,)).tolist()], limit, 50_000)
    assert_matches_plain(gpu, documents, *whole_numbers(50_000, m, t, d), exact)


@pytest.mark.parametrize(("exact", "tolerance"), [(False, 1e-3), (True, 2e-6)])
def test_a_pool_takes_the_kernel_and_trains_through_it(device, recwarn, exact, tolerance):
    vectors, documents = generated_vectors(300, 64), make_documents([0, 2, 90], 90, 300)
    weight = (0.1 * torch.randn(7, 3, 64)).to(device).requires_grad_()
    pool = Pool(vectors.to(device), exact)
    scores = pool(move(documents, device), weight)
    scores.sum().backward()

    assert isinstance(pool.kernel, GpuKernel)
    assert fallbacks(recwarn) == []
    expected = plain_pool(documents, vectors, weight.detach().cpu())
    torch.testing.assert_close(scores.cpu(), expected, rtol=0, atol=tolerance)
    # A score is linear in its filter, so the gradient of the sum leads back to it.
    torch.testing.assert_close((weight.grad * weight).sum().cpu(), expected.sum(), rtol=1e-3, atol=0)


def refuse(*arguments):
    raise RuntimeError("Failed to find C compiler.\nSecond line.")


@pytest.mark.parametrize(
    ("method", "spoil", "reason"),
    [
        ("forward", refuse, "Failed to find C compiler."),
        ("forward", lambda result: (result[0] * 1.02, result[1]), "its scores differed"),
        ("forward", lambda result: (result[0], result[1] * 0), "the scores at its positions differed"),
        ("backward", lambda gradient: gradient * torch.nan, "its gradient differed"),
    ],
)
def test_a_faulty_kernel_gives_way_to_plain_torch(device, monkeypatch, recwarn, method, spoil, reason):
    sound = getattr(GpuKernel, method)
    monkeypatch.setattr(GpuKernel, method, lambda *arguments: spoil(sound(*arguments)))
    vectors, weight = generated_vectors(30, 8).to(device), torch.randn(2, 2, 8).to(device)
    documents, pool = move(make_documents([0, 9], 9, 30), device), Pool(vectors, exact=False)

    for _ in range(2):
        assert torch.equal(pool(documents, weight), plain_pool(documents, vectors, weight))
    (line,) = fallbacks(recwarn)
    assert line.startswith(f"Encoding text in plain torch, not with the GPU kernel: {reason}")


def test_packed_scores_give_the_winning_window_however_the_scores_lie(device):
    """The first filter's scores are all below zero, where the packed bits count the other way."""
    documents = make_documents([0, 1, 3, 66, 67, 140], 140, 30)
    vectors, weight = whole_numbers(30, 20, 3, 16)
    vectors[1:, 0], weight[0, :, 0] = 1, -100
    scores, positions = GpuKernel(vectors.to(device), packed=True).forward(
        move(documents, device), weight.to(device), exact=False
    )
    assert torch.equal(scores.cpu(), plain_pool(documents, vectors, weight))
    for tokens, length, row, places in zip(*documents, scores.cpu(), positions.cpu(), strict=True):
        words = torch.cat([vectors[tokens[:length].long()], torch.zeros(3, 16)])
        assert places.max() <= max(length - 3, 0)
        assert torch.equal((words[places[:, None] + torch.arange(3)] * weight).sum(dim=(1, 2)), row)


@pytest.mark.parametrize("fault", [None, "packed_scores", "one_launch"])
def test_texts_share_a_launch_and_each_shortcut_gives_way_alone(device, monkeypatch, recwarn, fault):
    sound, launches = GpuKernel.forward, []

    def forward(kernel, documents, weight, exact):
        launches.append(weight.ndim)
        scores, positions = sound(kernel, documents, weight, exact)
        return scores + {"packed_scores": kernel.packed, "one_launch": weight.ndim == 4}.get(
            fault, 0
        ), positions

    monkeypatch.setattr(GpuKernel, "forward", forward)
    vectors, weights = whole_numbers(30, 6, 2, 8)
    pool, weights = Pool(vectors.to(device), False), [w.to(device).requires_grad_() for w in weights.split(2)]
    pool.check(weights[0].shape)
    pool.check_together(weights, alone)
    launches.clear()
    texts = [move(make_documents(lengths, 9, 30), device) for lengths in ([9, 4], [0, 7], [1, 9])]
    for text, weight, scores in zip(texts, weights, pool.together(texts, weights), strict=True):
        assert torch.equal(scores, plain_pool(text, pool.vectors, weight))
    assert launches == ([3, 3, 3] if fault == "one_launch" else [4])
    assert pool.kernel.packed == (fault != "packed_scores")
    assert [line.partition(":")[0] for line in fallbacks(recwarn)] == ([FALLBACKS[fault]] if fault else [])


def test_plain_pool_is_a_convolution_however_it_divides_the_documents(monkeypatch):
    monkeypatch.setattr(plain, "ELEMENTS", 2 * 9 * 8)
    vectors, weight = generated_vectors(30, 8), torch.randn(4, 3, 8)
    documents = make_documents([9] * 5, 9, 30)
    words = vectors[documents.tokens.long()]
    expected = torch.conv1d(words.transpose(1, 2), weight.transpose(1, 2)).amax(dim=2)
    torch.testing.assert_close(plain_pool(documents, vectors, weight), expected)


def test_plain_pool_scores_4000_documents_in_bounded_memory(gpu):
    documents = move(make_documents([1000] * 4000, 1000, 300), gpu)
    vectors, weight = generated_vectors(300, 64).to(gpu), torch.randn(100, 3, 64, device=gpu)
    torch.cuda.reset_peak_memory_stats(gpu)
    before = torch.cuda.memory_allocated(gpu)
    plain_pool(documents, vectors, weight)
    assert torch.cuda.max_memory_allocated(gpu) - before < 1.5 * 2**30
