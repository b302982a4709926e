"""Reject writes to an agent's settings and built-in parts, which would otherwise be silently ignored."""

from typing import Any, NoReturn

CHANGE_SETTING_HINT = "pass settings to the constructor, or to load() to change those of a saved agent"


class Lockable:
    """A mixin whose attributes are read-only after `lock`, because compiled code has its own copy of them.

    The flag is a slot, so it is never saved or compiled, and a copy is unlocked.
    """

    __slots__ = ("_is_locked",)

    def __setattr__(self, name: str, value: object) -> None:
        # `array += 1` has taken effect in place by the time that it assigns the same array again.
        if getattr(self, "_is_locked", False) and vars(self).get(name, self) is not value:
            raise AttributeError(f"cannot set {name} on an agent's {type(self).__name__}; {CHANGE_SETTING_HINT}")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)


def lock_attributes(part: object) -> None:
    """Make the attributes of `part` read-only, if it is `Lockable`."""
    if isinstance(part, Lockable):
        object.__setattr__(part, "_is_locked", True)


def _reject_write(*_: object, **__: object) -> NoReturn:
    raise TypeError(f"agent.settings is read-only, and dict(agent.settings) is an editable copy; {CHANGE_SETTING_HINT}")


class ReadOnlySettings(dict[str, Any]):
    """A dict that raises on writes. Its copies, and the results of `|`, are plain dicts."""

    __setitem__ = __delitem__ = __ior__ = _reject_write
    update = setdefault = pop = popitem = clear = _reject_write

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (dict(self),)
