"""Reading audio, and bringing it to one rate and channel."""
