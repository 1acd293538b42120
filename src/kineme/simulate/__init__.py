"""Synthetic data: pretraining stimuli, a rendered skeleton, and EMG with known synergies."""
