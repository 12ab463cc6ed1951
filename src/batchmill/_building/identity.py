"""A job's identity is that of its code, options and inputs."""

from .._storage.identity import Identity, identify, stamps

__all__ = ["Identity", "identify", "stamps"]
