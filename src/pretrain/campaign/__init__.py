"""A table of runs, carried through a queue. Start reading at `tick.py`."""
