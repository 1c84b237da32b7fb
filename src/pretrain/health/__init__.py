"""Tells whether the ranks of a run are getting anywhere."""
