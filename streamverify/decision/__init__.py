"""From evidence to calibrated Bayes factors and verdicts."""
