"""From samples to the features of speech."""
