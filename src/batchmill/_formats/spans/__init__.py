"""The source that serves every format whose values lie in files as they are: each is a span of bytes."""
