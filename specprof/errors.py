"""The one error that users see."""


class SpecprofError(Exception):
    """A failure whose message gives the cause and the fix."""
