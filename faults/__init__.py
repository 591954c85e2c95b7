"""Runs producers and workers under faults, and checks what they saw. See docs/faults.md."""
