"""`VectorDeepSarsa`: SARSA(lambda) in torch, on rollouts from a vector env. Start reading at `update.py`."""
