"""The command `convert`."""

from __future__ import annotations

import codecs
import json
from collections import Counter
from typing import Annotated, Any

import typer

from .._building.output import Output
from .._building.splitting import SplitChooser
from .._building.workers import Workers
from .._converting import convert as conversion
from .._converting.lines import TEXT_UNITS
from .._converting.recipe import Recipe
from .._converting.rows import Reading
from .._converting.tokens.account import NOTE
from .._converting.tokens.chats import LEARNED, TOKENS, ChatOptions, Chats
from .._converting.tokens.tokenizing import DOUBLED, Tokenizer
from .._errors import Error, one_of, warn, whole_number
from .._formats.manifest import ENDINGS
from .._formats.request import Request
from .._opening.reading import token_options
from .._schema import Feature, schema_to_json
from .._text import counted
from . import options, stored
from .rendering import complain, say, show_json, show_table

_SHOWN_ROWS = 10


def _many(name: str, text: str) -> Any:
    return typer.Option(name, help=f"{text} Repeatable.")


def _splitter(splits: list[str] | None, seed: int) -> SplitChooser:
    try:
        shares = {name: float(share) for name, share in options.pairs("--split", splits).items()}
    except ValueError as error:
        raise Error(f"--split takes NAME=SHARE, as in dev=0.05: {error}.") from None
    for name in shares:
        if not name.replace("_", "").isalnum():
            raise Error(f"The split {name!r} cannot name a file. Use letters, digits and underscores.")
    if "train" in shares and abs(sum(shares.values()) - 1) > 1e-6:
        raise Error('The shares must add up to 1. Leave "train" out, and it gets the rest.')
    shares.pop("train", None)
    return SplitChooser([*shares, "train"], list(shares.values()), seed)


def _delimiter(text: str | None) -> str | None:
    delimiter = "\t" if text == "\\t" else text
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise Error(f"--delimiter takes one character, not {delimiter!r}.")
    return delimiter


def _encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise Error(f"Unknown encoding {name!r}.") from None


def _variables(template_args: list[str] | None) -> dict[str, Any]:
    """A value is JSON, or Python's True, False or None, or else text."""
    variables = {}
    for name, text in options.pairs("--template-arg", template_args).items():
        if name in ("messages", "add_generation_prompt"):
            raise Error(f"--template-arg cannot set {name}. See --chat and --prompt-only.")
        try:
            variables[name] = json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
        except (ValueError, RecursionError):
            variables[name] = text
    return variables


def _check_chat_options(chat: ChatOptions, template: str | None) -> None:
    if chat.is_prompt_only:
        if len(chat.columns) + bool(chat.prompts) != 1 or chat.splits_turns:
            raise Error("--prompt-only takes either --prompt or one --chat, and does not go with --split-turns.")
    elif not chat.columns and (chat.prompts or template or chat.variables or chat.splits_turns):
        raise Error(
            "--prompt, --template, --template-arg and --split-turns need --chat, or --completion, to name the column "
            "with the answers. For rows that have none, pass --prompt-only."
        )
    if chat.splits_turns and len(chat.columns) > 1:
        raise Error("--split-turns takes one --chat, since the two sides of a pair may differ in their turns.")


def _warn_of_other_ending(out: str, to: str) -> None:
    for name, endings in ENDINGS.items():
        if name != to and out.endswith(tuple(filter(None, endings))):
            warn(f"--out {out} is only a prefix, and the format is {to}. For {name}, pass --to {name}.")


def _warnings(counts: Counter[str]) -> list[str]:
    warnings = []
    for name, count in sorted(counts.items()):
        if name.startswith(DOUBLED):
            token = name.removeprefix(DOUBLED)
            warnings.append(f"{token} comes twice in a row in {counted(count, 'example')}. Remove one from the text.")
        elif name.startswith(NOTE):
            noun, _, rest = name.removeprefix(NOTE).partition("|")
            warnings.append(f"{counted(count, noun)}: {rest}")
    return warnings


def convert(
    inputs: Annotated[list[str], typer.Argument(help="Files, folders, globs or URLs.")],
    out: Annotated[
        str, typer.Option(metavar="PREFIX", help="The shards are named after it, as in PREFIX-00000-of-0000N.")
    ],
    to: Annotated[str, typer.Option(metavar="FORMAT", help="tfrecord, megatron or parquet.")] = "tfrecord",
    kind: Annotated[
        str | None,
        typer.Option(
            "--format",
            help="json, jsonl, csv, tsv, text, aligned, fasta, or one that read() knows.  [default: recognised]",
        ),
    ] = None,
    columns: options.Columns = None,
    renames: Annotated[list[str] | None, _many("--rename", "OLD=NEW. Other options use the old name.")] = None,
    types: Annotated[list[str] | None, _many("--type", "COLUMN=DTYPE, as in label=int32 or id=str.")] = None,
    tokenizer: Annotated[
        str | None, typer.Option(help="A Hugging Face NAME or NAME@REVISION, a folder, a tokenizer.json, or bytes.")
    ] = None,
    tokenized: Annotated[
        list[str] | None, _many("--tokenize", "A column to tokenise, if it is not clear which.")
    ] = None,
    append: Annotated[str | None, typer.Option(help="A token to end each text with; for bytes, <EOS>.")] = None,
    special_tokens: Annotated[bool, typer.Option(help="Add the tokenizer's own start and end tokens to texts.")] = True,
    chats: Annotated[
        list[str] | None,
        typer.Option(
            "--chat",
            "--completion",
            help="A column of messages or, after --prompt, of answers. Repeat it for chosen and rejected.",
        ),
    ] = None,
    prompts: Annotated[
        list[str] | None, _many("--prompt", "A column that comes before --chat, and is not learned.")
    ] = None,
    template: Annotated[
        str | None, typer.Option(metavar="FILE", help="A chat template, in place of the model's.")
    ] = None,
    template_args: Annotated[
        list[str] | None, _many("--template-arg", "KEY=VALUE for the template, as in enable_thinking=false.")
    ] = None,
    split_turns: Annotated[
        bool, typer.Option("--split-turns", help="Make an example of each answer, as the last of its chat.")
    ] = False,
    prompt_only: Annotated[
        bool, typer.Option("--prompt-only", help="The chats have no answer. End them in the generation prompt.")
    ] = False,
    splits: Annotated[list[str] | None, _many("--split", "NAME=SHARE goes to PREFIX-NAME, the rest to train.")] = None,
    split_by: Annotated[list[str] | None, _many("--split-by", "A column whose value decides the split.")] = None,
    names: Annotated[
        str | None, typer.Option(help="Columns of aligned files, or of a table with no header: a,b.")
    ] = None,
    delimiter: Annotated[str | None, typer.Option(help="Between a table's cells.  [default: detected]")] = None,
    decimal: Annotated[str | None, typer.Option(help="A table's decimal mark, . or ,  [default: detected]")] = None,
    keep_empty_rows: Annotated[bool, typer.Option("--keep-empty-rows", help="In tables and lines of text.")] = False,
    per: Annotated[str, typer.Option(help="An example of plain text is a line, a paragraph or a file.")] = "line",
    skip_rows: Annotated[int | None, typer.Option(min=0, help="Lines above the header.  [default: detected]")] = None,
    encoding: Annotated[str, typer.Option(help="Of text inputs.")] = "utf-8",
    shards: Annotated[int, typer.Option(help="Files for each split.")] = 1,
    compression: Annotated[
        str | None, typer.Option(help="gzip or zlib for TFRecords. For Parquet, zstd (the default), snappy or gzip.")
    ] = None,
    shuffle: options.Shuffle = False,
    seed: options.Seed = 0,
    on_error: options.OnError = "raise",
    max_errors: options.MaxErrors = 100,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
    input_split: Annotated[str | None, typer.Option(help="The split to read of a folder, or all.")] = None,
    config: stored.Config = None,
    dtype: stored.Dtype = None,
    end: stored.End = None,
    begin: stored.Begin = None,
    as_json: options.Json = False,
) -> None:
    """Make a dataset of text, chats, tables or stored examples of any format.

    TFRecords can be resharded, shuffled, recompressed or salvaged.
    """
    one_of("--on-error", on_error, ("raise", "skip"))
    one_of("--per", per, TEXT_UNITS)
    one_of("--decimal", decimal, (None, ".", ","))
    chats = list(dict.fromkeys(chats or []))
    prompts = prompts or []
    chat = ChatOptions(chats, prompts, columns or [], _variables(template_args), split_turns, prompt_only)
    has_chats = bool(chats) or prompt_only
    if (tokenized or append or has_chats) and not tokenizer:
        raise Error("--tokenize, --append and --chat need a --tokenizer.")
    _check_chat_options(chat, template)
    if has_chats and append and not tokenized:
        raise Error("--append does not go with --chat, whose template ends each turn. See --template.")
    if chats and not prompt_only and to == "megatron":
        raise Error("--chat writes labels beside the ids, and Megatron's files hold only ids. Leave out --to megatron.")
    loaded = Tokenizer.named(tokenizer, append, special_tokens) if tokenizer else None
    reading = Reading(
        columns=list(dict.fromkeys(columns or [])),
        types={name: Feature(dtype).dtype for name, dtype in options.pairs("--type", types).items()},
        names=names.split(",") if names else [],
        chats=chats + prompts,
        encoding=_encoding(encoding),
        delimiter=_delimiter(delimiter),
        decimal=decimal,
        skip_rows=skip_rows,
        keeps_empty_rows=keep_empty_rows,
        quotes_are_text=kind == "tsv",
        text_unit=per,
        max_errors=whole_number("--max-errors", max_errors, 0) if on_error == "skip" else None,
        has_tokenizer=loaded is not None,
    )
    recipe = Recipe(
        reading=reading,
        renames=options.pairs("--rename", renames),
        tokenizer=loaded,
        chats=Chats.of(chat, loaded, template) if has_chats and loaded else None,
        tokenized=tokenized or [],
        splitter=_splitter(splits, seed),
        split_by=split_by or [],
    )
    output = Output(out, shards, "shuffled" if shuffle else "runs", compression, format=to)
    _warn_of_other_ending(out, to)
    flags = stored.FLAGS | {"split": "--input-split"}
    request = Request(split=input_split, config=config, tokens=token_options(dtype, end, begin), flags=flags)
    with options.cluster(scheduler) as executor:
        done = conversion.convert(inputs, kind, request, recipe, output, seed, overwrite, Workers(workers, executor))
    for message in _warnings(done.counts):
        warn(message)
    if as_json:
        learned = {name: done.counts[name] for name in (TOKENS, LEARNED) if chats and not prompt_only}
        features = schema_to_json(done.schema or {})
        show_json({"records": done.records, "skipped": done.skipped, "features": features, **learned})
    else:
        _show(done)


def _show(done: conversion.Converted) -> None:
    for line in done.skipped[:_SHOWN_ROWS]:
        complain("skipped", line)
    show_table(["dataset", "records"], done.records.items())
    for name, feature in (done.schema or {}).items():
        say(f"  {name}: {feature}")
    if tokens := done.counts[TOKENS]:
        say(f"{done.counts[LEARNED]:,} of {tokens:,} tokens are learned ({done.counts[LEARNED] / tokens:.1%}).")
    if done.skipped:
        say(f"Skipped {len(done.skipped):,} bad rows or damaged places.")
