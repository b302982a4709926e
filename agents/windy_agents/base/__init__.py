"""The base classes of all agents."""
