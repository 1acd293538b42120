"""Analyses of recurrent modules: manifolds, perturbations, generalisation and transfer.

Section, figure and equation numbers refer to the paper that docs/methods.md names. Distances are in
radii: the root mean square distance of a state from the mean state.
"""
