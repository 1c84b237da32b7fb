"""Parses the command line and dispatches. Each command is imported only when it is called."""
