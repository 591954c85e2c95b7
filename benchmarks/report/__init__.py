"""Turn samples into tables and a chart, and keep them in benchmarks/results."""

from benchmarks.report.files import DIRECTORY, save
from benchmarks.report.results import judge
from benchmarks.report.tables import terminal_table

__all__ = ["DIRECTORY", "judge", "save", "terminal_table"]
