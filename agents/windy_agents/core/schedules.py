"""Schedules for the learning rate and the exploration rate. A plain number is a constant schedule."""

from dataclasses import dataclass, fields
from typing import Any, Literal, NamedTuple

from windy_grid_gym.validation import validate_choice, validate_float, validate_int, validate_table


class DecayParameters(NamedTuple):
    """A schedule in the loop's form. Each step multiplies by `factor` and subtracts `decrement`, down to `end`.

    The end of each episode does the same with `episode_factor` and `episode_decrement`.
    """

    start: float
    end: float
    factor: float = 1.0
    decrement: float = 0.0
    episode_factor: float = 1.0
    episode_decrement: float = 0.0

    def compute_value(self, steps: int, episodes: int) -> float:
        """Return the value after this many steps and episodes."""
        product = self.start * self.factor**steps * self.episode_factor**episodes
        return max(self.end, product - self.decrement * steps - self.episode_decrement * episodes)


def decay_value(value: float, parameters: DecayParameters) -> float:
    """Return `value` one step later."""
    if value > parameters.end:
        value = value * parameters.factor - parameters.decrement
    return value if value > parameters.end else parameters.end


def decay_value_per_episode(value: float, parameters: DecayParameters) -> float:
    """Return `value` after the end of an episode."""
    return max(parameters.end, value * parameters.episode_factor - parameters.episode_decrement)


class _Decay:
    def __post_init__(self) -> None:
        # Experiments identify a run by `vars` of its schedules, so the default must not add a key to stored ones.
        if vars(self)["per"] == "step":
            del vars(self)["per"]


@dataclass(frozen=True)
class Linear(_Decay):
    """A rate that decays linearly.

    Args:
        start: The initial value.
        end: The final value, at most `start`.
        steps: The duration of the decay. By default it is `share` of the agent's budget.
        share: The fraction of the budget that the decay takes.
        per: With "episode", the rate changes after each episode, and `steps` is required and counts episodes.
    """

    start: float
    end: float = 0.0
    steps: int | None = None
    share: float = 1.0
    per: Literal["step", "episode"] = "step"


@dataclass(frozen=True)
class Exponential(_Decay):
    """A rate that decays exponentially.

    Args:
        start: The initial value.
        end: The final value, at most `start`.
        decay: The factor at each step. By default the rate reaches `end` at the end of the agent's budget.
        per: With "episode", `decay` is required, and is applied after each episode.
    """

    start: float
    end: float
    decay: float | None = None
    per: Literal["step", "episode"] = "step"


@dataclass(frozen=True)
class PerVisit:
    """A table's learning rate, which is 1 / n^power at the nth update of an entry.

    Args:
        power: At 1, an entry is the sample mean of its targets. With bootstrapped targets, 0.7 learns much faster.
        end: The minimum learning rate.
    """

    power: float = 1.0
    end: float = 0.0


Schedule = float | Linear | Exponential  # a plain union, so that help() shows its members


def get_decay_parameters(schedule: Schedule | PerVisit, budget: int) -> DecayParameters:
    """Convert `schedule` to the loop's form, for an agent with a budget of `budget` steps."""
    match schedule:
        case Linear(start, end, int(episodes), per="episode"):
            return DecayParameters(start, end, episode_decrement=(start - end) / episodes)
        case Exponential(start, end, float(episode_factor), per="episode"):
            return DecayParameters(start, end, episode_factor=episode_factor)
        case Linear(start, end, steps, share):
            return DecayParameters(start, end, decrement=(start - end) / (steps or share * budget))
        case Exponential(start, end, decay):
            return DecayParameters(start, end, factor=decay or (end / start) ** (1 / budget))
        case PerVisit():
            return DecayParameters(1.0, 1.0)  # the table divides it by its visit counts
    return DecayParameters(schedule, schedule)


def validate_schedule(name: str, value: object, max_value: float) -> Schedule:
    """Validate a number, a schedule, or a dict of a schedule's fields, which is `Exponential` if it has "decay"."""
    if isinstance(value, Linear | Exponential):
        value = vars(value)
    if not isinstance(value, dict):
        return validate_float(f"{name} (a number, Linear or Exponential)", value, 0, max_value)
    arguments = _validate_fields(name, value, Exponential if "decay" in value else Linear)
    start = validate_float(f"{name}.start", arguments.get("start"), 0, max_value)
    end = validate_float(f"{name}.end", arguments.get("end", 0), 0, start)
    per: Any = validate_choice(f"{name}.per", arguments.get("per", "step"), ("step", "episode"))
    if per == "episode" and arguments.get("steps", arguments.get("decay")) is None:
        raise ValueError(f"{name} with per='episode' needs steps= or decay=, because the budget counts steps")
    if "decay" not in value:
        steps = None if arguments.get("steps") is None else validate_int(f"{name}.steps", arguments["steps"], 1, 1e15)
        return Linear(start, end, steps, validate_float(f"{name}.share", arguments.get("share", 1), 1e-9, 1), per)
    if value["decay"] is not None:
        return Exponential(start, end, validate_float(f"{name}.decay", value["decay"], 1e-9, 1), per)
    if end == 0:
        raise ValueError(f"{name}.end must be above 0 for Exponential without decay=, got 0")
    return Exponential(start, end)


def validate_learning_rate(value: object, max_value: float) -> Schedule | PerVisit:
    """Validate as `validate_schedule` does, and also accept a `PerVisit` or a dict of its fields."""
    value = vars(value) if isinstance(value, PerVisit) else value
    if not (isinstance(value, dict) and "power" in value):
        return validate_schedule("learning_rate", value, max_value)
    arguments = _validate_fields("learning_rate", value, PerVisit)
    return PerVisit(**{key: validate_float(f"learning_rate.{key}", item, 0, 1) for key, item in arguments.items()})


def _validate_fields(name: str, value: dict[str, Any], schedule_class: type) -> dict[str, Any]:
    return validate_table(name, value, [field.name for field in fields(schedule_class)])
