"""Ctrl-C and SIGTERM, from the command line and from Python."""

import os
import signal
import sys
from contextlib import suppress

import pytest

from tests.commands import TRAIN, Command, alive, flags, titled, wait_for
from tests.outcomes import noise, saved_step
from transnets import storage
from transnets.cli import COMMANDS, main

STATUS = {signal.SIGINT: 130, signal.SIGTERM: 143}
ENDLESS = {"train.max_steps": 10**6, "train.checkpoint_every": 1, "train.workers": 1, "model.filters": 8}


@pytest.fixture(autouse=True)
def _as_in_a_terminal():
    """A shell starts its background jobs with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("number", STATUS)
def test_a_signal_inside_a_library_ends_a_command_and_leaves_no_file(tmp_path, monkeypatch, capsys, number):
    def command(_):
        with storage.writing(str(tmp_path / "half")):
            with suppress(BaseException):  # as native code does, which then raises an error of its own
                signal.raise_signal(number)
            raise RuntimeError("interrupted")

    monkeypatch.setitem(COMMANDS, "predict", command)
    before = signal.getsignal(number)
    assert main(["predict"]) == STATUS[number]
    assert (capsys.readouterr().err, os.listdir(tmp_path)) == ("Interrupted.\n", [])
    assert signal.getsignal(number) == before


@pytest.mark.slow
@pytest.mark.parametrize("number", STATUS)
def test_a_signal_ends_training_with_one_line(corpus, tmp_path, number):
    with Command(*TRAIN, *flags(ENDLESS | {"data.corpus": corpus.url, "run.dir": tmp_path})) as job:
        job.until(lambda: saved_step(tmp_path))
        workers = titled(job.family(), "RayTrainWorker")
        job.process.send_signal(number)
        assert job.wait() == STATUS[number]
        [line] = noise(job.err)
        assert line.startswith("Interrupted. With the same --run.dir")
        wait_for(lambda: not alive(workers), seconds=60)


SCRIPT = """
import signal, sys, transnets
def mine(*_): print('mine')
signal.signal(signal.SIGTERM, mine)
try:
    transnets.train(run="run", settings=%r)
except KeyboardInterrupt:
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    signal.raise_signal(signal.SIGTERM)
    sys.stdout.flush()
    signal.pause()
"""


@pytest.mark.slow
def test_a_script_gets_its_ctrl_c_and_keeps_its_handlers(corpus, tmp_path):
    with Command(sys.executable, "-c", SCRIPT % (ENDLESS | {"data.corpus": corpus.url}), cwd=tmp_path) as job:
        job.until(lambda: saved_step(tmp_path / "run"))
        workers = titled(job.family(), "RayTrainWorker")
        job.process.send_signal(signal.SIGINT)
        job.until(lambda: job.out)
        assert (job.out, noise(job.err)) == ("mine\n", [])
        wait_for(lambda: not alive(workers), seconds=60)


def test_ctrl_c_while_the_best_model_is_scored_is_heeded(ray_cluster, corpus, tmp_path, monkeypatch, capsys):
    def interrupt(message):
        if message.startswith("Scoring"):
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr("transnets.jobs.train.say", interrupt)
    settings = ENDLESS | {"train.max_steps": 2, "data.corpus": corpus.url, "run.dir": tmp_path}
    assert main(["train", *flags(settings)]) == 130
    assert (saved_step(tmp_path), (tmp_path / "report.json").exists()) == (2, False)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
