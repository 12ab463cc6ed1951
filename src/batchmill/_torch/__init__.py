"""The parts of `batchmill.torch`: tensors and devices, and one module for each trainer."""
