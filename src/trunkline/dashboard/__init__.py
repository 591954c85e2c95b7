"""The web dashboard and its Prometheus metrics, as an ASGI application. Needs the `serve` extra."""

from trunkline.dashboard.app import Dashboard

__all__ = ["Dashboard"]
