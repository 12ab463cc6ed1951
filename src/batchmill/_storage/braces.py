"""Brace patterns, as shells and WebDataset know them."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Sequence

from .._errors import Error

_MOST_PATHS = 1_000_000
_BRACES = re.compile(r"\{(\d{1,18}\.\.\d{1,18}|[^{},]*(?:,[^{},]*)+)\}")


def expand_braces(path: str) -> Iterator[str]:
    """The paths that a pattern stands for. NeMo writes its braces as _OP_ and _CL_.

    >>> list(expand_braces("s-{08..10}.tar")), list(expand_braces("{a,b}/c"))
    (['s-08.tar', 's-09.tar', 's-10.tar'], ['a/c', 'b/c'])
    """
    texts = _BRACES.split(re.sub(r"_OP_(\d+\.\.\d+)_CL_", r"{\1}", path))
    choices = [_choices(text) if number % 2 else ([text], 0) for number, text in enumerate(texts)]
    if (count := math.prod(len(values) for values, _ in choices)) > _MOST_PATHS:
        raise Error(f"{path} stands for {count:,} paths; the limit is {_MOST_PATHS:,}.")
    return map(
        "".join, itertools.product(*([str(value).zfill(width) for value in values] for values, width in choices))
    )


def _choices(text: str) -> tuple[Sequence[object], int]:
    """The values between one pair of braces, and the digits to pad them to."""
    if "," in text:
        return text.split(","), 0
    ends = text.split("..")
    first, last = map(int, ends)
    width = max(map(len, ends)) if any(len(end) > 1 and end[0] == "0" for end in ends) else 0
    return range(first, last + 1) if first <= last else range(first, last - 1, -1), width
