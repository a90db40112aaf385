"""The CSV writer."""

import numpy as np
import pandas as pd
import pytest

from analysis.output.tables import ROWS_PER_CHUNK, write_spreadsheet_safe_csv


@pytest.mark.parametrize("row_count", [0, 5, ROWS_PER_CHUNK + 5])
def test_table_of_any_length_is_written_as_pandas_writes_it(tmp_path, row_count):
    floats = np.resize([1 / 3, np.nan, 1e-7, 1e17, -np.inf], row_count)
    table = pd.DataFrame({"x": floats, "single": floats.astype("float32"), "text": "é, b", "n": 1})
    path = write_spreadsheet_safe_csv(table, tmp_path / "table.csv")
    assert path.read_bytes() == table.to_csv(index=False, lineterminator="\n").encode()
