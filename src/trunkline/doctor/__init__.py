"""Examine a database, and name the cause and the remedy of whatever is wrong."""

from trunkline.doctor.examination import CHECKS, examine
from trunkline.doctor.findings import Finding

__all__ = ["CHECKS", "Finding", "examine"]
