"""Turn a folder of MIDI files into train and eval melody datasets, as Magenta does, and feed them.

pip install symusic
python examples/melodies.py MIDI_FOLDER OUTPUT_FOLDER
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import symusic

import batchmill as bm
from batchmill.pipelines import DagInput, DagOutput, DAGPipeline, Drop, RandomPartition, count, observe, stage

STEPS_PER_QUARTER, STEPS_PER_BAR, MOST_STEPS = 4, 16, 512
LOWEST, HIGHEST = 48, 83
HOLD, REST, FIRST_PITCH = 1, 2, 3  # Event 0 is padding.


@dataclass
class Track:
    """One row for each note: its first step, the step after its last, and its pitch."""

    notes: np.ndarray


def quantise(path: Path) -> Iterator[Track]:
    score = symusic.Score(path)
    for track in score.tracks:
        if track.is_drum or not track.notes:
            yield Drop("drums or no notes")
            continue
        notes = track.notes.numpy()
        ticks = np.stack([notes["time"], notes["time"] + notes["duration"]], axis=1)
        steps = np.round(ticks * STEPS_PER_QUARTER / score.ticks_per_quarter).astype(int)
        count("notes", len(steps))
        yield Track(np.column_stack([steps[:, 0], np.maximum(steps[:, 1], steps[:, 0] + 1), notes["pitch"]]))


def transpose(track: Track) -> Iterator[Track]:
    for semitones in range(-3, 4):
        yield Track(track.notes + np.array([0, 0, semitones]))


def extract(track: Track) -> Iterator[np.ndarray]:
    """The top line, as one event a step. A bar of silence ends a melody."""
    notes = track.notes[np.lexsort((-track.notes[:, 2], track.notes[:, 0]))]
    notes = notes[np.unique(notes[:, 0], return_index=True)[1]]
    for phrase in np.split(notes, np.flatnonzero(notes[1:, 0] - notes[:-1, 1] >= STEPS_PER_BAR) + 1):
        starts, ends = (phrase[:, :2] - phrase[0, 0] // STEPS_PER_BAR * STEPS_PER_BAR).T
        if ends[-1] < 7 * STEPS_PER_BAR:
            yield Drop("under 7 bars")
        elif len(set(phrase[:, 2] % 12)) < 5:
            yield Drop("under 5 pitch classes")
        elif phrase[:, 2].min() < LOWEST or phrase[:, 2].max() > HIGHEST:
            yield Drop("out of range")
        else:
            events = np.full(MOST_STEPS + 1, HOLD)
            events[np.minimum(ends[:-1][ends[:-1] < starts[1:]], MOST_STEPS)] = REST
            events[np.minimum(starts, MOST_STEPS)] = phrase[:, 2] - LOWEST + FIRST_PITCH
            observe("bars", min(ends[-1], MOST_STEPS) // STEPS_PER_BAR, [8, 16, 24, 32])
            yield events[: min(ends[-1], MOST_STEPS)]


def encode(events: np.ndarray) -> dict:
    return {"inputs": events[:-1], "labels": events[1:]}


def branch(split, *functions):
    """A graph's stages each need a name of their own."""
    chain = stage(functions[0], name=f"{split}_{functions[0].__name__}")
    return chain | branch(split, *functions[1:]) if functions[1:] else chain


# Splitting comes first, and goes by piece, so that no transposition of an eval melody is trained on.
partition = RandomPartition(Path, ["eval", "train"], [0.3], seed=2, key=lambda path: path.name, name="partition")
train, evaluation = branch("train", quantise, transpose, extract, encode), branch("eval", quantise, extract, encode)
melodies = DAGPipeline(
    {
        partition: DagInput(Path),
        train: partition["train"],
        evaluation: partition["eval"],
        DagOutput("train"): train,
        DagOutput("eval"): evaluation,
    },
    name="melodies",
)

if __name__ == "__main__":
    midi_folder, output = sys.argv[1:]
    files = bm.pipelines.file_iterator(midi_folder, (".mid", ".midi"), paths=True)
    # A malformed file can crash or hang the MIDI parser. That then costs only the file.
    print(bm.pipelines.run_pipeline(melodies, files, output, on_error="skip", timeout=60, overwrite=True), "\n")
    for split in ("train", "eval"):
        loader = bm.Loader(bm.read(f"{output}/{split}.tfrecord"), bm.Buckets(max_tokens=2048))
        print(f"{split} batches:", [batch["inputs"].shape for batch in loader][:4])
