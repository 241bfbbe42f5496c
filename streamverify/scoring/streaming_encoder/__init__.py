"""The causal speaker encoder and its PLDA model."""
