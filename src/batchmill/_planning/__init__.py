"""From lengths to steps, with no I/O: cells, then step templates, then the order of one epoch."""
