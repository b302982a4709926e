"""Default settings, derived from properties of the env."""
