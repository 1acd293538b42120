"""Preprocessing: denoise a recording, locate its subject, and convert it to binary frames."""
