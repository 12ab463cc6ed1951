"""Deciding, from a stand-in's text, which answer each block of text belongs to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from .account import parts_in
from .markup import Block


class Run(NamedTuple):
    """The blocks from `first` to `last` and what lies between them, written for the messages with these numbers."""

    first: int
    last: int
    answers: frozenset[int]


@dataclass(frozen=True)
class Placement:
    """What a template does with all the chats that have the same stand-in.

    `written` are the numbers of the parts in the text, and `learned` those in a run. If the last answer `lacks_end`,
    none of its runs has a token that ends it.
    """

    by_marks: bool
    block_count: int
    runs: list[Run]
    written: set[int]
    learned: set[int]
    lacks_end: bool


def marked_runs(text: str, blocks: list[Block], answer_of: dict[int, int]) -> list[Run]:
    """Every marked block is a run. `answer_of` has the message of each part that is in an answer.

    A block with no part, such as an end token, goes with the answer before it, unless a question lies between.
    """
    runs: list[Run] = []
    waiting: list[int] = []
    for number, block in enumerate(blocks):
        answers = _answers(text, block, answer_of)
        if not answers and runs and not waiting and not parts_in(text[blocks[number - 1].stop : block.start]):
            answers = runs[-1].answers
        waiting.append(number)
        if answers:
            runs += [Run(each, each, answers) for each in waiting]
            waiting = []
    return runs + [Run(each, each, runs[-1].answers) for each in waiting if runs]


def inferred_runs(text: str, blocks: list[Block], answer_of: dict[int, int], openings: frozenset[str]) -> list[Run]:
    """The blocks that hold only parts of answers. Those of one answer are joined if only an opening is between."""
    gaps = {"", *(opening.strip() for opening in openings)}
    runs: list[Run] = []
    for number, block in enumerate(blocks):
        if not parts_in(text[block.start : block.stop]) <= answer_of.keys():
            continue
        answers = _answers(text, block, answer_of)
        follows = bool(runs) and text[blocks[runs[-1].last].stop : block.start].strip() in gaps
        if follows and answers and runs[-1].answers in (answers, frozenset()):
            runs[-1] = Run(runs[-1].first, number, answers)
        else:
            runs.append(Run(number, number, answers))
    return [run for run in runs if run.answers]


def _answers(text: str, block: Block, answer_of: dict[int, int]) -> frozenset[int]:
    return frozenset(answer_of[part] for part in parts_in(text[block.start : block.stop]) if part in answer_of)
