"""Building and calibrating models from a corpus."""
