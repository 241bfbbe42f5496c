"""The scorers, and the statistics that they accumulate as speech arrives."""
