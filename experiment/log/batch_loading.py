"""Parsing many logs in one call to pandas, whose overhead per call exceeds the cost of a log's rows."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import batched
from typing import Literal

import numpy as np

from experiment.log.attempt_files import Attempt
from experiment.log.tables import parse_table
from params.errors import InputError

BATCH_SIZE = 100  # attempts per call, which bounds the memory use
MAX_FILE_BYTES = 1_000_000
_SORT_COLUMNS = {"trials": "trial", "inputs": "time"}


def preload_tables(attempts: Iterable[Attempt], table_name: Literal["trials", "inputs"]) -> None:
    """Load and cache the table `table_name` of the `attempts` whose files are as the log writer wrote them.

    Any other file is left for `Attempt` to read separately, which also reports the location of an error.
    """
    for batch in batched(
        (attempt for attempt in attempts if table_name not in vars(attempt)), BATCH_SIZE, strict=False
    ):
        bodies_by_header: dict[bytes, dict[Attempt, bytes]] = defaultdict(dict)
        for attempt in batch:
            with suppress(OSError), attempt.get_path(f"{table_name}.csv").open("rb") as file:
                content = file.read(MAX_FILE_BYTES)
                header, _, body = content.partition(b"\n")
                is_plain = content.isascii() and not any(
                    character in content for character in (b'"', b"\r", b"\0")
                )
                if is_plain and len(content) < MAX_FILE_BYTES and _has_complete_last_row(header, body):
                    bodies_by_header[header][attempt] = body
        for header, bodies in bodies_by_header.items():
            with suppress(InputError):
                _parse_and_cache_attempt_tables(header, bodies, table_name)


def _has_complete_last_row(csv_header: bytes, csv_body: bytes) -> bool:
    last_row = csv_body[csv_body.rfind(b"\n", 0, -1) + 1 :]
    return (
        last_row.count(b",") == csv_header.count(b",") > 0
        and last_row.endswith(b"\n")
        and last_row[-2:-1] != b","
    )


def _parse_and_cache_attempt_tables(
    header: bytes, csv_body_by_attempt: dict[Attempt, bytes], table_name: str
) -> None:
    """Parse `csv_body_by_attempt` as one table, and cache each attempt's sorted rows on it."""
    text = b"".join([header, b"\n", *csv_body_by_attempt.values()]).decode()
    table = parse_table(
        text, next(iter(csv_body_by_attempt)).get_path(f"{table_name}.csv")
    ).copy()  # `copy` consolidates pandas' blocks
    row_counts = [body.count(b"\n") for body in csv_body_by_attempt.values()]
    if len(table) != sum(row_counts) or _SORT_COLUMNS[table_name] not in table:
        return
    sort_keys, start = table[_SORT_COLUMNS[table_name]].to_numpy(), 0
    for attempt, row_count in zip(csv_body_by_attempt, row_counts, strict=True):
        rows = slice(start, start := start + row_count)
        order = np.argsort(sort_keys[rows], kind="stable")
        attempt_table = table.iloc[rows] if (order[1:] > order[:-1]).all() else table.take(rows.start + order)
        attempt_table.index = range(row_count)
        vars(attempt)[table_name] = attempt_table
