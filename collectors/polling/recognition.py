"""Which engine answers at a URL. The requests go from the harmless to the less so."""

from __future__ import annotations

from specprof.collectors.endpoints.client import DENIED, Client, NoReply
from specprof.collectors.endpoints.poller import Poller
from specprof.collectors.endpoints.replies import entries, member, servers_of, text
from specprof.collectors.engines.registry import ENGINES, title_of, titles

# By the engine's name, in the order in which messages list them.
POLLERS = {name: poller for name, e in reversed(ENGINES.items()) if (poller := e.poller())}
COUNTERS = {name: poller.counters for name, poller in POLLERS.items()}
POLLED_ENGINES = titles(ENGINES[name] for name in POLLERS)
OUT_OF_SERVICE = (500, 502, 503, 504)


def recognise(client: Client) -> Poller:
    """Raises NoReply."""
    address, models = client.address, client.get("/v1/models")
    model = next(iter(entries(member(models.json(), "data"))), {})
    owner = text(model, "owned_by")
    for poller in POLLERS.values():
        if poller.owner == owner:
            return poller(client, model, has_metrics=True)
    for engine in ENGINES.values():
        engine.refuse_polling(address, owner, metrics=None)

    metrics = client.get("/metrics")
    servers = servers_of(metrics, COUNTERS.values())
    if len(servers) > 1:
        raise NoReply(
            f"{address}/metrics has {len(servers)} servers",
            "Give the URL of one, or save the text and run `specprof report` on it",
        )
    if servers:
        return POLLERS[servers[0].engine](client, model, has_metrics=True)
    if metrics.status in (*DENIED, *OUT_OF_SERVICE):
        raise client.refusal("/metrics", metrics)
    for engine in ENGINES.values():
        engine.refuse_polling(address, owner, metrics)

    for poller in POLLERS.values():
        if poller.answers_without_metrics(client):
            return poller(client, model, has_metrics=False)
    if models.status in DENIED:
        raise client.refusal("/v1/models", models)
    raise NoReply(
        f"{address} has no metrics of {POLLED_ENGINES} (/metrics: {metrics.status})",
        f"Give the engine's own URL, not a router's. {flags_for_metrics()}",
    )


def flags_for_metrics() -> str:
    """As in "A needs --a, and B --b"."""
    (title, flag), *others = [(title_of(name), c.FLAG) for name, c in COUNTERS.items() if c.FLAG]
    return ", and ".join([f"{title} needs {flag}", *map(" ".join, others)])
