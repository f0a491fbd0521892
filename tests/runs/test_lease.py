import sys

import pytest

from tests.commands import Command
from transnets.errors import UserError
from transnets.runs.lease import lease

HOLD = """
import sys, time
from transnets.runs.lease import lease
with lease(sys.argv[1]):
    print("held", flush=True)
    time.sleep(600)
"""


def test_a_folder_is_free_once_its_holder_is_killed(anywhere, monkeypatch):
    with Command(sys.executable, "-c", HOLD, anywhere) as holder:
        holder.until(lambda: holder.out)
        with pytest.raises(UserError, match="still running"), lease(anywhere):
            pass
    monkeypatch.setattr("transnets.runs.lease.PATIENCE", 1)
    with lease(anywhere):
        pass


def test_a_job_that_fails_frees_its_folder_at_once(anywhere, capsys):
    with pytest.raises(ZeroDivisionError), lease(anywhere):
        raise ZeroDivisionError
    with lease(anywhere):
        assert capsys.readouterr().err == ""
