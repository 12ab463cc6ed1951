"""From lengths to steps, with no I/O: cells, then the steps' templates, then the order of one epoch."""
