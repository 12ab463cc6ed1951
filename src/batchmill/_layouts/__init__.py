"""Batches as trainers take them. `batchmill.transforms` exports these."""
