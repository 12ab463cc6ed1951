"""Which steps come in which order: of a dataset, of windows of files, or of a generator. None holds a position."""
