"""Reads run folders, for people."""
