"""Temporal segmentation of a stream: into repetitions, or into matches of trained examples.

The caller drives each step, and no module here depends on a classifier.
"""
