"""Driving the dashboard with Textual's pilot, and the recordings that its tests show."""

import asyncio
import functools
import os
import random
from contextlib import ExitStack, asynccontextmanager
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np

from specprof.analysis.references import References
from specprof.analysis.series.dashboard_data import dashboard_data
from specprof.collectors.windows import Window, facts_of_runs, window_tables
from specprof.model.facts import Facts
from specprof.recording.writer import Writer
from specprof.records import StepKind
from specprof.session.analyser import Analyser
from specprof.session.dashboard import RecordingFeed
from specprof.session.sources import opened
from specprof.tui.app import Dashboard
from specprof.tui.tabbed_view import Surroundings, TabbedView
from tests.support.recordings import PLAIN, Step, write_recording

SIZES = [(80, 24), (160, 48)]
SNAPSHOTS = Path(__file__).parents[1] / "snapshots"


def slow_link_steps(requests=12):
    """The link gets slower half way, and each request's drafts get better as it goes on."""
    draw, steps = random.Random(0).random, []
    for number in range(requests):
        batch, link_ms = 1 + number % 2, 12 if number < requests / 2 else 18
        steps.append(replace(PLAIN, kind=StepKind.PREFILL, verify_ms=40, batch=batch))
        steps += [
            Step(
                draft_ms=2,
                verify_ms=8 + batch + draw(),
                transfer_ms=link_ms + draw(),
                wait_ms=1.5,
                sample_ms=0.6,
                host_ms=1.2,
                accepted=min(int(draw() * (1.6 + at / 16)), 3),
                batch=batch,
                context_tokens=150 * (1 + number % 3) + 2 * at,
                generated_tokens=2 * at,
                first_request=2 * number,
            )
            for at in range(40)
        ]
    return steps


def write_slow_link(path):
    """Four GPUs, two on each socket, one of them in a narrow slot."""
    card = {"name": "Toy GPU", "max_generation": 4, "max_width": 16}
    hardware = {
        "gpus": [{"index": index, **card} for index in range(4)],
        "rank_gpus": [0, 1, 2, 3],
        "paths": [[10 if a // 2 == b // 2 else 50 for b in range(4)] for a in range(4)],
        "p2p": [[a // 2 == b // 2 for b in range(4)] for a in range(4)],
    }
    samples = [
        (
            100 * second,
            second * 10**9,
            gpu,
            4,
            4 if gpu == 3 else 16,
            90,
            10**6,
            9 * 10**5,
            0,
            1900,
            0,
        )
        for second in range(5)
        for gpu in range(4)
    ]
    writer = Writer(path)
    writer.append({"gpu_samples": [np.array(samples)]}, Facts())
    facts = {"model": "toy-8b", "method": "eagle", "hardware": hardware}
    return write_recording(path, slow_link_steps(), ranks=4, writer=writer, **facts)


def write_log(path, runs=1, changes=({},), **stated):
    """Twelve windows a run, 10 s apart, which take `changes` in turn. Later runs accept more."""
    windows = [
        Window(
            run=run,
            at_ns=(12 * run + at) * 10**10,
            running=2,
            request_steps=400,
            drafts=400,
            drafted=1200,
            accepted=100 + 20 * at + 400 * run,
            step_ns=25 * 10**6,
            by_position=(0.4, 0.1, 0.025),
        )
        for run in range(runs)
        for at in range(12)
    ]
    windows = [replace(window, **change) for window, change in zip(windows, cycle(changes))]
    estimated = {"step_ms": "the throughput in each line"}
    facts = Facts(engine="toy", method="eagle", draft_depth=3, source="log", estimated=estimated)
    each = [replace(facts, run=run, **stated) for run in range(runs)]
    writer = Writer(path)
    writer.append(window_tables(windows), facts_of_runs(each, [True] * runs))
    writer.close()
    return path


def feed_of(path, baseline=None, link=None):
    return RecordingFeed(path, Analyser(baseline, References(), link), path.stem)


def data_of(path, baseline=None, link=None):
    return feed_of(path, baseline, link).read(None)


def data_of_source(path, baseline=None):
    """Of any file that `view` opens. `baseline` is another, or a rate."""
    with ExitStack() as stack:
        if isinstance(baseline, Path):
            baseline = stack.enter_context(opened([baseline]))
        recording = stack.enter_context(opened([path]))
        return dashboard_data(Analyser(baseline, References())(recording))


def screen_of(data, keys, area):
    """The lines after those keys, without an app around them."""
    view = TabbedView(lambda work, then: then(work()))
    view.follow(data)
    for key in keys:
        view.press(key)
    return view.draw(Surroundings("", None, [], []), area)


def words_of(lines):
    return " ".join(" ".join(line.plain for line in lines).replace("│", " ").split())


def saved(feed):
    return Dashboard(feed, lambda: "run.specprof")


class Driver:
    def __init__(self, app, pilot):
        self.app, self.pilot = app, pilot

    async def settle(self):
        """Until the first figures have come, and nothing is being read, sorted or exported."""
        app = self.app
        for _ in range(6000):
            await asyncio.sleep(0.01)
            has_read = app._view.data is not None or app._problem
            if has_read and len(app.workers) <= app._is_live and not app._reading.locked():
                app._show_status()
                return await self.pilot.pause(0)
        raise AssertionError(f"it never settled:\n{self.text}")

    async def press(self, *keys):
        for key in keys:
            await self.app._press_keys([key])
            await self.settle()

    async def wait_for(self, phrase):
        for _ in range(3000):
            if phrase in self.words:
                return
            await asyncio.sleep(0.02)
        raise AssertionError(f"{phrase!r} did not appear in:\n{self.text}")

    @property
    def strips(self):
        return self.app.screen._compositor.render_strips()

    @property
    def text(self):
        return "\n".join(strip.text.rstrip() for strip in self.strips)

    @property
    def words(self):
        return " ".join(self.text.replace("│", " ").split())

    def line(self, phrase):
        """The words of the first line that has it."""
        lines = (" ".join(line.replace("│", " ").split()) for line in self.text.splitlines())
        return next(line for line in lines if phrase in line)

    def style_of(self, phrase):
        return next(s.style for strip in self.strips for s in strip if phrase in s.text)


@asynccontextmanager
async def driven(app, size=SIZES[0]):
    async with app.run_test(size=size) as pilot:
        driver = Driver(app, pilot)
        await driver.settle()
        yield driver


def piloted(test):
    """Lets a test be a coroutine."""
    return functools.wraps(test)(lambda *args, **kwargs: asyncio.run(test(*args, **kwargs)))


def assert_snapshot(name, screens):
    """`screens` are texts by title. SPECPROF_SNAPSHOTS=update writes them instead."""
    text = "".join(f"===== {title} =====\n{screen}\n" for title, screen in screens.items())
    path = SNAPSHOTS / f"{name}.txt"
    if os.environ.get("SPECPROF_SNAPSHOTS") == "update":
        path.write_text(text, "utf-8")
    assert text == path.read_text("utf-8"), "if that is meant, run with SPECPROF_SNAPSHOTS=update"
