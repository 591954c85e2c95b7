"""The faults. Those in `processes` and `callers` need only a DSN, and the rest a Site."""
