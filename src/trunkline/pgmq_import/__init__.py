"""Move a PGMQ installation into the engine, and put the facade in its place."""

from trunkline.pgmq_import.importer import Options, run
from trunkline.pgmq_import.report import Busy, NoPgmq, Observer, QueueSummary, Report

__all__ = ["Busy", "NoPgmq", "Observer", "Options", "QueueSummary", "Report", "run"]
