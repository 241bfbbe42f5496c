"""Fitting fusion and thresholds. Needs neither PyTorch nor SciPy."""
