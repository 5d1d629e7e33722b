"""Which engine answers at a URL, and its polls as windows, across resets and outages."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Any

from specprof.collectors.endpoints.client import DENIED, Client, NoReply
from specprof.collectors.endpoints.counters import Totals
from specprof.collectors.endpoints.poller import Poll, Poller, servers_of
from specprof.collectors.endpoints.replies import entries, member, text
from specprof.collectors.engines.registry import ENGINES, title_of, titles
from specprof.collectors.windows import Window, facts_of_runs
from specprof.errors import SpecprofError
from specprof.model.facts import Facts
from specprof.model.untrusted import MOST_ITEMS

# By the engine's name, in the order in which messages list them.
POLLERS = {name: poller for name, e in reversed(ENGINES.items()) if (poller := e.poller())}
COUNTERS = {name: poller.counters for name, poller in POLLERS.items()}
POLLED_ENGINES = titles(ENGINES[name] for name in POLLERS)
OUT_OF_SERVICE = (500, 502, 503, 504)
MOST_INCOMPLETE_POLLS = 2
MOST_QUICK_RESETS, QUICK_S = 4, 30
RESTARTED = "the server restarted or reset its counters; steps after the poll before that are lost"
OUTAGE = "the server did not answer for a while, so those steps are counted in one window"


def recognise(client: Client) -> Poller:
    """The requests go from the harmless to the less so. Raises NoReply."""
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
    (title, flag), *others = [(title_of(name), c.flag) for name, c in COUNTERS.items() if c.flag]
    return ", and ".join([f"{title} needs {flag}", *map(" ".join, others)])


class NotOneServer(SpecprofError):
    """What answers can no longer be taken for one server, so the recording ends."""


class PolledServer:
    def __init__(self, client: Client) -> None:
        """Raises NoReply."""
        self._client, self._poller = client, recognise(client)
        self._began_ns = time.monotonic_ns()
        self._last_poll_s = time.monotonic()  # when the last one that got an answer began
        self.latest = self._poller.read()
        # What windows count from. It stays behind the latest poll until a step has been counted.
        self._counted = dict(self.latest.replicas) if self.latest else {}
        self._untimed: set[int | None] = set()
        self._had_outage = self._may_be_new_run = self._run_has_windows = False
        self._incomplete_polls = 0
        self._resets_s: list[float] = []
        self._notices: dict[str, None] = {}
        self._runs: list[Facts] = [Facts()]
        self._describe(self.latest.facts if self.latest else None)

    @property
    def run(self) -> Facts:
        return self._runs[-1]

    def facts(self, extra: dict[int, dict[str, Any]]) -> Facts:
        """`extra` adds to the facts of a run."""
        runs, shared = [], list(self._notices)
        kernels = [name for more in extra.values() for name in more.get("kernels", ())]
        for run in list(self._runs):
            more: dict[str, Any] = extra.get(run.run, {}) | {"kernels": kernels}
            notices = [*run.notices, *shared, *more.get("notices", ())]
            absent = more.get("absent", {}) | run.absent
            runs.append(run.updated(more | {"notices": notices, "absent": absent}))
        return facts_of_runs(runs, [run.method is not None for run in runs])

    def leave_untimed(self) -> None:
        """For each replica's next window that has a time."""
        self._untimed |= self._counted.keys()

    def poll(self) -> list[Window]:
        """Raises NoReply, after which it can be called again, or NotOneServer."""
        began_s = time.monotonic()
        try:
            poll = self._read()
        except NoReply:
            self._had_outage = True
            raise
        self._last_poll_s = began_s
        if poll is None:
            return []
        if self.latest is None:
            self._counted = dict(poll.replicas)
        if self._had_outage:
            self.leave_untimed()
        self.latest, self._had_outage = poll, False
        windows = {
            replica: window
            for replica, totals in poll.replicas.items()
            if (window := self._poller.window(totals.since(self._counted.get(replica, Totals()))))
        }
        if windows and self._may_be_new_run:
            self._may_be_new_run = False
            self._begin_run_if_other(poll.facts)
        if not self._may_be_new_run:
            self._describe(poll.facts)
        for replica, window in windows.items():
            window.run, window.at_ns = self.run.run, time.monotonic_ns() - self._began_ns
            window.replica = replica if len(poll.replicas) > 1 else None
            if replica in self._untimed and window.step_ns is not None:
                window.step_ns = None
                self._untimed.remove(replica)
            self._counted[replica], self._run_has_windows = poll.replicas[replica], True
        return list(windows.values())

    def _read(self) -> Poll | None:
        if self._had_outage and recognise(self._client).description != self._poller.description:
            return self._start_again()
        self._may_be_new_run |= self._had_outage and self._run_has_windows
        poll, before = self._poller.read(), self.latest
        if poll is None or before is None:
            return poll
        _, fallen, missing = _compare(before, poll)
        is_other = poll.started != before.started
        if missing and not (fallen or is_other or self._had_outage):
            self._incomplete_polls += 1
            if self._incomplete_polls <= MOST_INCOMPLETE_POLLS:
                return None
        self._incomplete_polls = 0
        if not (fallen or missing or is_other):
            if self._had_outage:
                self._notices[OUTAGE] = None
            return poll
        if not self._had_outage:
            self._count_reset()
        return self._start_again()

    def _is_all_new(self, poll: Poll) -> bool:
        """Whether its totals began at zero after the last poll, so that none is counted twice."""
        before = self.latest or Poll({}, Facts())
        counted, fallen, missing = _compare(before, poll)
        looks_reset = 2 * fallen >= counted - missing
        if poll.started == before.started:
            return looks_reset or (self._had_outage and poll.started is None)
        if poll.least_age_s > time.monotonic() - self._last_poll_s:
            return False  # another server, which was running already
        # A restarted server may have caught up with the counts of the one before.
        return looks_reset or self._had_outage or None not in (poll.started, before.started)

    def _start_again(self) -> Poll | None:
        poller = recognise(self._client)
        poll = poller.read()
        from_zero = poll is not None and self._is_all_new(poll)
        self._poller, self.latest = poller, poll
        self._counted = {} if from_zero or poll is None else dict(poll.replicas)
        self._untimed = set(poll.replicas if poll and from_zero else ())  # it warmed up
        self._may_be_new_run = self._run_has_windows
        self._notices[RESTARTED] = None
        return poll

    def _count_reset(self) -> None:
        now_s = time.monotonic()
        self._resets_s = [at_s for at_s in self._resets_s if now_s - at_s < QUICK_S] + [now_s]
        if len(self._resets_s) > MOST_QUICK_RESETS:
            cause = (
                "the counters keep jumping, as when several servers answer at one URL, so the "
                "counts may be wrong; give the URL of one server"
            )
            self._notices[cause] = None
            raise NotOneServer(cause)

    def _begin_run_if_other(self, facts: Facts) -> None:
        keys = ("engine", "version", "model", "method", "draft_depth", "ranks", "settings")
        if any(getattr(facts, key) != getattr(self.run, key) for key in keys):
            if len(self._runs) == MOST_ITEMS:
                raise NotOneServer(f"a recording holds {MOST_ITEMS} configurations at most")
            self._runs.append(replace(facts, source="url", run=len(self._runs)))

    def _describe(self, facts: Facts | None) -> None:
        facts = facts or Facts().updated(self._poller.description)
        label = ", ".join(filter(None, (facts.model, facts.method or "no speculation")))
        replicas = len(self.latest.replicas) if self.latest else 1
        facts = replace(facts, source="url", run=len(self._runs) - 1, replicas=replicas or 1)
        self._runs[-1] = facts.updated({"label": label})


def _compare(before: Poll, after: Poll) -> tuple[int, int, int]:
    """How many counters had counted something, and how many of those fell or are gone."""
    pairs = [
        (value, after.replicas.get(replica, Totals()).counters.get(key))
        for replica, totals in before.replicas.items()
        for key, value in totals.counters.items()
        if value
    ]
    fallen = sum(new is not None and new < old for old, new in pairs)
    return len(pairs), fallen, sum(new is None for _, new in pairs)
