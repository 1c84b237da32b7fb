"""Starts the ranks of a node, and watches them from outside."""
