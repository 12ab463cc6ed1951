"""The `Source` protocol, and the sources that need no format: memory, views, mixtures and generators."""
