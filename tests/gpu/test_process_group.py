"""The captured step under DDP: with NCCL on GPUs, and else with Gloo and a tape."""

import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import torch
from torch import distributed

from tests.gpu import tape
from tests.gpu.small import STEPS, assert_same_state, make_batches, make_update, train
from tests.process_groups import leave_group
from transnets.training.captured import WARM_UP_STEPS
from transnets.training.process_group import ProcessGroup


def run_workers(folder, backend, size):
    """Each worker's standard error."""
    command = [
        sys.executable,
        "-m",
        "tests.gpu.test_process_group",
        f"file://{folder}/store",
        backend,
        str(size),
    ]
    workers = [
        subprocess.Popen(
            [*command, str(rank)], stderr=subprocess.PIPE, text=True, cwd=Path(__file__).parents[2]
        )
        for rank in range(size)
    ]
    try:
        errors = [worker.communicate(timeout=180)[1] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert [worker.returncode for worker in workers] == [0] * size, "\n".join(errors)
    return errors


def test_two_workers_replay_together_and_give_up_together(tmp_path):
    errors = run_workers(tmp_path, "gloo", 2)
    assert ["Training without a CUDA graph: only here" in error for error in errors] == [False, True]


@pytest.mark.parametrize("size", [1, 2])
def test_the_graph_holds_nccl_collectives(gpu, tmp_path, size):
    if torch.cuda.device_count() < size:
        pytest.skip(f"needs {size} GPUs")
    assert "Training without a CUDA graph: only here" in run_workers(tmp_path, "nccl", size)[-1]


class Distributed(int):
    """A group's size that counts as more than one, so that a single GPU goes through DDP and NCCL too."""

    def __eq__(self, other):
        return False

    def __gt__(self, other):
        return True


def work(device, group):
    alone = make_update(device, graph=False)
    train(alone, make_batches(device))
    steps = make_batches(device, group=group, packed=True)

    sound = make_update(device, group=group, precision="fast")
    train(sound, steps)
    assert sound.capture.graph
    assert_same_state(sound, alone, 1e-4)
    sound.close()

    faulty, calls = make_update(device, group=group), iter(range(2 * STEPS))

    def refuse(gradient):
        if next(calls) == WARM_UP_STEPS and group.rank == group.size - 1:
            raise RuntimeError("only here")

    faulty.model.target_encoder.filters.register_hook(refuse)  # late in the backward pass
    train(faulty, steps)
    assert not faulty.capture.graph
    assert_same_state(faulty, alone, 1e-4)

    cramped, recordings = make_update(device, group=group), []
    cramped.capture.recorder.record = recordings.append
    with pytest.MonkeyPatch.context() as patch:
        if group.rank == group.size - 1:
            patch.setattr("transnets.training.captured.mapped", lambda *arguments: 1 / 0)
        train(cramped, steps)
    assert recordings == []  # on any worker
    assert_same_state(cramped, alone, 1e-4)


def main(store, backend, size, rank):
    torch.set_num_threads(1)
    device = torch.device("cuda", rank) if backend == "nccl" else torch.device("cpu")
    if backend == "nccl":
        torch.cuda.set_device(device)
    else:
        tape.install(pytest.MonkeyPatch())
    distributed.init_process_group(backend, store, timedelta(seconds=60), size, rank)
    work(device, ProcessGroup(rank, Distributed(size)))
    leave_group()


if __name__ == "__main__":
    main(*sys.argv[1:3], *map(int, sys.argv[3:]))
