"""Helpers for testing a program that uses Trunkline. See docs/testing.md."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trunkline.testing.databases import prepare_database
    from trunkline.testing.harness import Harness
    from trunkline.testing.sent import Sent

__all__ = ["Harness", "Sent", "prepare_database"]

# Loaded on first use, because pytest imports this package in every run.
_LAZY = {"Harness": "harness", "Sent": "sent", "prepare_database": "databases"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
