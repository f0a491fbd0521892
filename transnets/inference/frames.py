"""Arguments and results in the forms that pandas, Polars and Arrow users expect."""

import sys
from numbers import Integral
from typing import Any

import pyarrow as pa

from transnets.errors import UserError
from transnets.reading.tables import column_of
from transnets.reading.values import as_text


def is_single(value: Any) -> bool:
    return isinstance(value, str | Integral)


def strings(values: Any, name: str) -> pa.Array:
    """Ids or texts under the rules of a file, from one value, a list, an array or a data frame's column.

    From a data frame, the column `name` is taken.
    """
    if is_single(values):
        return pa.array([str(values).strip()], pa.large_string())
    labels = getattr(values, "column_names" if isinstance(values, pa.Table) else "columns", None)
    if labels is not None:
        if name not in list(labels):
            raise UserError(f"the data frame has no column {name}; give the column itself")
        values = values[name]
    return as_text(pa.table([column_of(values, name)], [name])[name]).combine_chunks()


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
