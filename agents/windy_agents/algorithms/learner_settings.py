"""Make each setting take effect or raise, also in a subclass that overrides `make_learner`."""

from collections.abc import Callable, Mapping
from typing import Any

from windy_agents.base.online_agent import Agent
from windy_agents.core.unused_settings import reject_settings


class LearnerSetting[T]:
    """An attribute that takes effect only through `make_learner`. Reads of it are recorded."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, agent: object, owner: type | None = None) -> T:
        if agent is None or self.name not in vars(agent):
            raise AttributeError(f"{self.name} is not set")
        vars(agent).get("_unread_settings", set()).discard(self.name)
        return vars(agent)[self.name]

    def __set__(self, agent: object, value: T) -> None:
        vars(agent)[self.name] = value


class AgentWithLearnerSettings(Agent):
    """Check that `make_learner` reads each `LearnerSetting` that the caller passed."""

    _learner_arguments: Mapping[str, tuple[Any, Any]] = {}  # name: (argument, parameter default)

    def _record_arguments(self, constructor: Callable[..., None], **arguments: object) -> None:
        """Record the `LearnerSetting`s as they were passed to `constructor`."""
        defaults = constructor.__kwdefaults__ or {}
        self._learner_arguments = {name: (value, defaults[name]) for name, value in arguments.items()}

    def _build_parts(self) -> None:
        vars(self)["_unread_settings"] = unread = set(self._learner_arguments)
        try:
            super()._build_parts()
        finally:
            del vars(self)["_unread_settings"]
        for name in sorted(unread):
            argument, default = self._learner_arguments[name]
            if argument is not None and argument != default:
                reason = f"because {type(self).__name__}.make_learner does not read self.{name}"
                reject_settings(f"{reason}; use it there, or omit it", **{name: argument})
            if default is None:  # `settings` must not report a default that is not in effect
                vars(self)[name] = None
