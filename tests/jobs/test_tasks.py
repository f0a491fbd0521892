import pytest

from transnets.errors import UserError
from transnets.jobs.tasks import with_model

UNQUOTED = """
from typing import TYPE_CHECKING

from transnets.models.ratings import Constant

if TYPE_CHECKING:
    from torch import Tensor


class Mine(Constant):
    def forward(self, batch, loss, drop) -> dict[str, Tensor]:
        return {}
"""


def test_a_model_whose_annotation_cannot_be_sent_is_refused_with_the_cure(tmp_path, monkeypatch):
    (tmp_path / "unquoted.py").write_text(UNQUOTED)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UserError, match="'Tensor' is not defined; quote the annotations"):
        with_model("unquoted.Mine", print)
