"""Registers DictCartPole-v0, so that a command can name an env with `Dict` observations."""

import gymnasium as gym


def make_dict_cartpole() -> gym.Env:
    return gym.wrappers.TimeAwareObservation(gym.make("CartPole-v1"), flatten=False)


gym.register("DictCartPole-v0", make_dict_cartpole)
