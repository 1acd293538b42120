"""Recurrent motion modules: their weights, pretraining tasks and compiled inference."""
