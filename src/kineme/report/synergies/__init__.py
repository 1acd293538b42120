"""Figures, tables and HTML reports of synergy analyses."""
