"""Batch scoring of trial lists, and the metrics and plots of the field."""
