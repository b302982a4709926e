"""Sources of experience, and the trainer that drives the loop."""
