"""From `model.init_from` to a network that holds those weights."""
