"""The columns that a table has in the names of its folders, as in table/lang=de/part-0.parquet."""

from __future__ import annotations

import os
import re
from urllib.parse import unquote

from .paths import Listing
from .storage import File

_MISSING = "__HIVE_DEFAULT_PARTITION__"


def partition_columns(listing: Listing, files: list[File]) -> dict[str, list[str | int | None]]:
    """Each column's value for each file. Only folders below what all the given paths have in common count."""
    fixed = [f"{path}/" if found.is_folder else re.split(r"[*?[]", path)[0] for path, found in listing.found.items()]
    root = len(os.path.commonprefix(fixed).rpartition("/")[0])  # noqa: RUF071 (commonpath would spoil URLs)
    folders = [[part.partition("=") for part in file.path[root:].split("/")[:-1]] for file in files]
    own = [{unquote(name): unquote(value) for name, is_pair, value in parts if name and is_pair} for parts in folders]
    names = dict.fromkeys(name for values in own for name in values)
    return {name: _typed([values.get(name, _MISSING) for values in own]) for name in names}


def _typed(values: list[str]) -> list[str | int | None]:
    are_numbers = all(value == _MISSING or re.fullmatch(r"0|-?[1-9][0-9]{0,14}", value) for value in values)
    return [None if value == _MISSING else int(value) if are_numbers else value for value in values]
