"""The error for a setting that would be ignored."""


class UnusedSettingError(ValueError):
    """A setting that would have no effect. `load` drops such a setting if it comes from the file."""

    def __init__(self, message: str, setting_name: str = "") -> None:
        super().__init__(message)
        self.setting_name = setting_name


def reject_settings(reason: str, **settings: object) -> None:
    """Raise for the first of `settings` that is not None."""
    for name, value in settings.items():
        if value is not None:
            raise UnusedSettingError(f"{name}={value!r} has no effect {reason}", name)
