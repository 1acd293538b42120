"""Adapters: the classifiers that learn a user's classes from distances between descriptors."""
