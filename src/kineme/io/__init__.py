"""Files in and out: clips, tables, data sets and stored arrays."""
