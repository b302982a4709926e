"""Exact solvers for a finite MDP: graph search, sweeps, linear solves and backward induction."""
