"""Pretraining of modules, and deep baselines. This package needs the extra `train`."""
