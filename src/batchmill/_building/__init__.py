"""The build engine: from deterministic tasks to committed shards."""
