"""The command line. Its modules import what they need when a command runs, to start fast."""
