import pytest
import torch

from benchmarks.gpu_data import example_tables
from tests.gpu.small import (
    BATCH,
    REVIEWS,
    STEPS,
    assert_same_state,
    fallbacks,
    make_batches,
    make_update,
    train,
)
from transnets.corpus.histories import Histories, Index
from transnets.corpus.reviews import Split
from transnets.predictor.network import Network
from transnets.training.batches import batches
from transnets.training.captured import WARM_UP_STEPS

CPU = torch.device("cpu")


def assert_trains_as_without_a_graph(update, device, name="transnet-ext"):
    plain, packed = make_update(device, name, graph=False), make_batches(device, packed=True)
    torch.testing.assert_close(train(update, packed), train(plain, make_batches(device)))
    assert_same_state(update, plain)


@pytest.mark.parametrize("name", ["transnet", "transnet-ext"])
def test_replayed_steps_equal_ordinary_ones(graph_device, recwarn, name):
    update, calls = make_update(graph_device, name, precision="fast"), []
    update.model.register_forward_hook(lambda *arguments: calls.append(None))
    assert_trains_as_without_a_graph(update, graph_device, name)
    assert len(calls) == WARM_UP_STEPS + 2  # one to record, and one to compare with
    assert fallbacks(recwarn) == []


def test_a_step_that_waits_for_the_device_goes_on_without_a_graph(graph_device, recwarn):
    update, seen = make_update(graph_device), []
    update.model.register_forward_hook(lambda module, inputs, losses: seen.append(losses["source"].item()))
    assert_trains_as_without_a_graph(update, graph_device)
    (line,) = fallbacks(recwarn)
    assert line.startswith("Training without a CUDA graph: ")


def test_a_graph_that_computes_something_else_is_dropped(graph_device, recwarn):
    update = make_update(graph_device)
    calls = iter(range(2 * STEPS))
    update.model.transform.register_forward_hook(
        lambda module, inputs, output: output * 1.01 if next(calls) == WARM_UP_STEPS else output
    )
    assert_trains_as_without_a_graph(update, graph_device)
    (line,) = fallbacks(recwarn)
    assert line.startswith("Training without a CUDA graph: the transform loss differed")


def test_a_batch_may_lack_documents(graph_device):
    steps = [batch._replace(review=None) for batch in make_batches(graph_device)]
    updates = make_update(graph_device), make_update(graph_device, graph=False)
    for update in updates:
        update.model.register_forward_pre_hook(
            lambda module, inputs: (inputs[0]._replace(review=inputs[0].user_document), *inputs[1:])
        )
    torch.testing.assert_close(*(train(update, steps) for update in updates))
    assert updates[0].capture.graph


def restore(target, source):
    """Through the host, as a checkpoint goes."""
    for to, origin in (target.model, source.model), (target, source):
        to.load_state_dict({name: tensor.cpu().clone() for name, tensor in origin.state_dict().items()})


def test_a_run_moves_between_a_graph_and_a_cpu(graph_device):
    steps = {device: make_batches(device, 4 * STEPS) for device in (CPU, graph_device)}
    straight, on_cpu = make_update(CPU, graph=False), make_update(CPU, graph=False)
    captured = make_update(graph_device)
    for update in straight, on_cpu, captured:
        update._drop._rate = 0  # a GPU draws other masks than a CPU
    train(straight, steps[CPU])

    for turn, (update, device) in enumerate([(captured, graph_device), (on_cpu, CPU)] * 2):
        if turn:
            restore(update, captured if update is on_cpu else on_cpu)
        train(update, steps[device][turn * STEPS :][:STEPS], turn * STEPS)
        assert captured.capture.graph
    assert_same_state(on_cpu, straight, 1e-6 if graph_device == CPU else 1e-3)


def test_the_host_never_waits_for_the_gpu(gpu):
    update, histories = make_update(gpu), Histories(Index(REVIEWS, REVIEWS.rows(Split.TRAIN)), 20, gpu)
    tables = example_tables(REVIEWS, STEPS * BATCH, 3)
    stream = batches(tables, BATCH, histories.device, histories, None, packed=True)
    train(update, [next(stream) for _ in range(STEPS)])
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [update(batch, step) for step, batch in enumerate(stream, STEPS)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert losses[-1]["source"].isfinite()


def test_predictions_are_those_of_the_cpu(gpu):
    def predict(device):
        histories = Histories(Index(REVIEWS, REVIEWS.rows(Split.TRAIN)), 20, device)
        network = Network(make_update(device).model, histories, seed=0)
        return network.outputs(REVIEWS.user - 1, REVIEWS.item).cpu()

    torch.testing.assert_close(predict(gpu), predict(CPU), rtol=0, atol=1e-5)
