"""Downloading, installing and selecting models."""
