"""Trunkline measured beside other PostgreSQL queues. README.md gives the method."""
