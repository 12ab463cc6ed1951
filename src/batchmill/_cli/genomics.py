"""The command `genomics build`."""

from __future__ import annotations

from typing import Annotated

import typer

from .. import genomics
from . import options
from .rendering import say, show_json, show_table

app = typer.Typer(help="Regulatory genomics.", rich_markup_mode=None)
Chromosomes = Annotated[list[str] | None, typer.Option(help="Chromosomes or folds to hold out, apart by commas.")]


@app.command()
def build(
    fasta: Annotated[str, typer.Argument(help="The genome, plain or compressed.")],
    tracks: Annotated[list[str], typer.Argument(help="bigWig files, or a targets.txt.")],
    out: Annotated[str, typer.Option(help="The folder or URL to write.")],
    bed: Annotated[str | None, typer.Option(help="A BED file of windows.")] = None,
    stranded: Annotated[bool | None, typer.Option(help="Read each of them on its own strand, or all as plus.")] = None,
    length: Annotated[int | None, typer.Option(help="Tile the genome with windows of this many bases.")] = None,
    stride: Annotated[int | None, typer.Option(help="Bases between their starts.  [default: the length]")] = None,
    pool_width: Annotated[int, typer.Option(help="Bases in a bin.")] = 128,
    crop: Annotated[int, typer.Option(help="Bases at each end that get no bins.")] = 0,
    valid: Chromosomes = None,
    test: Chromosomes = None,
    exclude: Annotated[str | None, typer.Option(help="A BED file of regions that no window may touch.")] = None,
    max_n: Annotated[float | None, typer.Option(help="The greatest share of N in a window, as in 0.5.")] = None,
    alias: Annotated[list[str] | None, typer.Option(help="FASTA_NAME=TRACK_NAME of a chromosome. Repeatable.")] = None,
    transform: Annotated[str, typer.Option(help="current, or borzoi as in the published Borzoi data.")] = "current",
    sum_stat: Annotated[str, typer.Option(help="sum, mean, max, sum_sqrt or mean_sqrt.")] = "sum",
    scale: Annotated[float, typer.Option(help="Multiply values by this.")] = 1.0,
    clip: Annotated[float | None, typer.Option(help="The greatest value to keep.")] = None,
    clip_soft: Annotated[float | None, typer.Option(help="Take the root of what lies above this.")] = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Build a Basenji-format folder from a FASTA file and bigWig tracks."""
    with options.cluster(scheduler) as executor:
        counts = genomics.build(
            out,
            fasta,
            tracks,
            bed=bed,
            stranded=stranded,
            length=length,
            stride=stride,
            pool_width=pool_width,
            crop=crop,
            valid=[name for names in valid or () for name in names.split(",")],
            test=[name for names in test or () for name in names.split(",")],
            exclude=exclude,
            max_n=max_n,
            aliases=options.pairs("--alias", alias),
            transform=transform,
            sum_stat=sum_stat,
            scale=scale,
            clip=clip,
            clip_soft=clip_soft,
            overwrite=overwrite,
            workers=workers,
            executor=executor,
        )
    if as_json:
        show_json({"folder": out, "windows": counts, "transform": transform})
    else:
        show_table(["split", "windows"], counts.items())
        say(f'Open it with batchmill.genomics.read_basenji({out!r}, "train").')
