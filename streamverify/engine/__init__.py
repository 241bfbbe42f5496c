"""Verifiers and listeners: samples in, events out, with no I/O and no clock."""
