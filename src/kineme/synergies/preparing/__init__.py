"""Preparation of raw EMG: envelope filters, epochs, quality checks and amplitude normalisation."""
