"""Typed stages that count what they do, graphs of them, and runners that account for every input."""

from ._dag import DagInput, DagOutput, DAGPipeline
from ._files import file_iterator
from ._functions import count, observe, stage
from ._partition import RandomPartition
from ._pipeline import Drop, Pipeline
from ._report import Report
from ._running import load_pipeline, run_pipeline
from ._statistics import Counter, Histogram

__all__ = [
    "Counter",
    "DAGPipeline",
    "DagInput",
    "DagOutput",
    "Drop",
    "Histogram",
    "Pipeline",
    "RandomPartition",
    "Report",
    "count",
    "file_iterator",
    "load_pipeline",
    "observe",
    "run_pipeline",
    "stage",
]
