"""A speech-to-text proxy that tells Home Assistant who gave a command."""
