"""Execution infrastructure: compilation, thread limits, parallel maps and the disk cache."""
