"""Whether something listens at a URL, and whether it is ready for requests."""

from __future__ import annotations

import socket
from contextlib import suppress

from specprof.collectors.endpoints.client import DENIED, Address, Client
from specprof.collectors.endpoints.replies import entries, member, text
from specprof.errors import SpecprofError

TIMEOUT_S = 5.0  # some health checks generate a token
NOT_READY = 500  # and above


def is_taken(address: Address) -> bool:
    with suppress(OSError), socket.create_connection((address.host.strip("[]"), address.port), 2):
        return True
    return False


def ready_model(client: Client) -> str:
    """The name that requests must give. Raises NoReply for as long as waiting may help."""
    health = client.get("/health")
    if health.status >= NOT_READY:  # some list their model before they can run it
        raise client.refusal("/health", health)
    models = client.get("/v1/models")
    if name := text(next(iter(entries(member(models.json(), "data"))), {}), "id"):
        return name
    refusal = client.refusal("/v1/models", models)
    raise SpecprofError(str(refusal)) if models.status in DENIED else refusal
