"""Predict for a file of pairs."""

from pyarrow import csv, parquet

from transnets import storage
from transnets.errors import UserError
from transnets.inference.knowledge import View
from transnets.inference.recommender import Recommender
from transnets.reading.pairs import read_pairs
from transnets.reading.settings import SourceSettings


def predict_file(
    run: str, pairs: str, output: str, view: View, overwrite: bool, reading: SourceSettings
) -> str:
    """Write CSV, or Parquet if `output` ends so. Returns a line that says what was written."""
    filesystem, path = storage.locate(output)
    if filesystem.isdir(path):
        raise UserError(f"--output {output} is a folder; give a file")
    if not output.lower().endswith((".csv", ".parquet")):
        raise UserError(f"--output {output} must end in .csv or .parquet")
    if not overwrite and filesystem.exists(path):
        raise UserError(f"--output {output} exists already; give a new file, or add --overwrite")
    asked = read_pairs(pairs, reading)
    table = Recommender.open(run, view).predict(asked)
    with storage.writing(output) as file:
        if output.lower().endswith(".parquet"):
            parquet.write_table(table, file)
        else:
            csv.write_csv(table, file, csv.WriteOptions(quoting_header="none"))
    cold = int(table["cold"].to_numpy().sum())
    return f"Wrote {len(table):,} predictions to {output}; {cold:,} have an unknown user or item."
