"""Adapters for envs and policies, and exact and sampled evaluation."""
