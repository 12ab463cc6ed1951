"""The functions that users make datasets with. Each checks its arguments, and puts a `Dataset` over a source."""
