"""The errors that a user sees. Each message is one line and never quotes a record."""


class StreamdpError(Exception):
    """Something failed while running."""

    exit_status = 1


class SettingsError(StreamdpError, ValueError):
    """The settings are wrong, or do not fit the input's header or format."""

    exit_status = 2


class PrivacyError(StreamdpError):
    """Going on could break the guarantee."""

    exit_status = 3
