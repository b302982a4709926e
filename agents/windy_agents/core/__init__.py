"""The training loop, and the protocols, schedules and exploration strategies that it uses."""
