"""Figures and self-contained pages of results computed elsewhere."""
