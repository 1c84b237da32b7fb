"""Optimizers, the schedule as a function of the step, and the moving average of the weights."""
