"""The tables and pages of a measurement, and the page of progress over several."""
