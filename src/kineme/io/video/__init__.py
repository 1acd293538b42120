"""Video input from files that PyAV decodes, directories of numbered images, and NumPy arrays.

`reader` is the entry point, `decoding` wraps PyAV, and `grayscale` converts decoded frames.
"""
