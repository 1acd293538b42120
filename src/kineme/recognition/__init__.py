"""Few-shot recognition of movements: feature extraction, training, prediction and evaluation."""
