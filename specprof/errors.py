"""The one error that users see."""


class SpecprofError(Exception):
    """A failure whose message gives the cause and the fix."""

    def __init__(self, summary: str, fixes: str = "") -> None:
        """`fixes` are further lines, where there are several ways to go on."""
        super().__init__(f"{summary}\n{fixes}" if fixes else summary)
        self.summary = summary
