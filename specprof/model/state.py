"""How the watching of a server stands."""

from enum import Enum


class State(Enum):
    """Each value is what the user is shown."""

    ARMED = "armed, waiting for traffic"
    LOADING = "waiting for the server to finish loading"
    RECORDING = "recording"
    SERVER_GONE = "the server exited"
    FAILED = "failed"
    UNREACHABLE = "waiting for the server to answer again"

    @property
    def is_final(self) -> bool:
        return self in (State.SERVER_GONE, State.FAILED)
