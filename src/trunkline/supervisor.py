"""The public name of `serve`, which runs a Worker as a program."""

from trunkline.worker.process import serve

__all__ = ["serve"]
