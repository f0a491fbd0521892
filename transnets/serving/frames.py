"""Arguments and results in the forms that pandas, Polars and Arrow users expect."""

import sys
from numbers import Integral
from typing import Any

import pyarrow as pa

from transnets.reading.layouts import PLAIN
from transnets.reading.lines import UNDECODED
from transnets.reading.questions import frame_questions
from transnets.reading.settings import SourceSettings
from transnets.reading.tables import column_of
from transnets.reading.values import as_role


def is_single(value: Any) -> bool:
    return isinstance(value, str | Integral)


def strings(values: Any, role: str, reading: SourceSettings) -> pa.Array:
    """Ids or texts under the rules of a file, from one value, a list, an array, a column or a data frame."""
    if is_single(values):
        return pa.array([UNDECODED.sub("\ufffd", str(values)).strip()], pa.large_string())
    if hasattr(values, "columns"):
        return frame_questions(values, reading, [role])[PLAIN.columns[role]].combine_chunks()
    return as_role(pa.table([column_of(values, PLAIN.columns[role])], [role])[role], role).combine_chunks()


def like(given: Any, table: pa.Table, aligned: bool = False) -> Any:
    """`table` in the library that `given` came from, or else in Arrow.

    If it is `aligned`, row by row with `given`, a pandas result has the same index.
    """
    for library in ("pandas", "polars"):
        if (module := sys.modules.get(library)) and isinstance(given, module.DataFrame | module.Series):
            if library == "polars":
                return module.from_arrow(table)
            return table.to_pandas().set_axis(given.index) if aligned else table.to_pandas()
    return table
