"""What a scheduler's job does inside the container. `launch/` starts one lead, and an agent on each node."""
