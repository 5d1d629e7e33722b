"""How much is traced, and when it stops, on a model of a server with a planted cost of tracing."""

import random
from dataclasses import dataclass, field

import pytest

from specprof.collectors.continuous.lasting_slowdown import LastingSlowdown
from specprof.collectors.continuous.pacing import STEPS_AHEAD, PacedStep, Pacing
from specprof.collectors.probe.tap.sums import CERTAIN, WINDOW_STEPS
from specprof.collectors.probe.tap.windows import lot_of

STEP_NS, STEPS_A_POLL = 10**7, 25


@dataclass
class Server:
    slowdown: float = 0.0  # of a traced step
    switch_steps: float = 0.0  # that opening a window takes
    stall_steps: float = 0.0  # that one traced step in 400 takes
    prefill_slowdown: float | None = None  # then each fifth step is a prefill, five times as long
    noise: float = 0.02
    key_period: int = 10**9
    pacing: Pacing = field(default_factory=Pacing)
    steps: int = 0

    def run(self, steps):
        """Gives the share of the steps that were traced, and of the throughput that was lost."""
        chance, left, traced, lost_ns, all_ns = 0.0, 0, 0, 0.0, 0.0
        draw = random.Random(self.steps)
        for step in range(self.steps, self.steps + steps):
            if step % STEPS_A_POLL == 0:
                chance = self.pacing.next_chance(step * STEP_NS / 1e9)
            was_on, left = left > 0, left - 1
            if lot_of(step % self.key_period) < chance * CERTAIN:
                left = WINDOW_STEPS
            is_on = left > 0
            size = 1 + step // 70 % 3  # whose steps differ by far more than tracing adds
            slowdown = self.slowdown + self.stall_steps * (draw.random() < 1 / 400)
            is_decode = self.prefill_slowdown is None or step % 5
            if not is_decode:
                size, slowdown = 5 * size, self.prefill_slowdown
            extra = slowdown * is_on + self.switch_steps * (is_on and not was_on)
            step_ns = STEP_NS * size * (1 + extra + draw.expovariate(1 / self.noise))
            self.pacing.add(PacedStep(size, is_decode, round(step_ns), is_on or was_on, is_on))
            traced, lost_ns = traced + is_on, lost_ns + STEP_NS * size * extra
            all_ns += step_ns
        self.steps += steps
        return traced / steps, lost_ns / all_ns


def test_nothing_is_traced_until_there_are_steps_to_compare_with():
    assert Server().run(STEPS_AHEAD) == (0, 0)


def test_where_tracing_is_free_nearly_every_step_is_traced():
    server = Server()
    server.run(1000)
    assert 0.97 < server.run(10_000)[0] < 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "planted",
    [
        {"slowdown": 0.03},
        {"slowdown": 0.1},
        {"slowdown": 0.6},
        {"switch_steps": 3.0},
        {"slowdown": 0.1, "noise": 0.15},
        {"slowdown": 0.1, "key_period": 13},
        {"prefill_slowdown": 0.3},
    ],
    ids=str,
)
def test_tracing_takes_about_one_per_cent_and_says_so(planted):
    server = Server(**planted)
    _, lost = server.run(30_000)
    assert 0.006 < lost < 0.0125
    assert server.pacing.cost == pytest.approx(lost, abs=0.003)


@pytest.mark.slow
def test_rare_long_stalls_are_not_taken_for_the_machines_own():
    server = Server(stall_steps=30)
    assert server.run(10_000)[1] < 0.05  # of the 7% that they take where every step is traced
    assert server.run(40_000)[1] < 0.015


def test_the_first_windows_are_paid_for_within_half_a_minute():
    assert Server(slowdown=0.5).run(3000)[1] < 0.0125


def test_it_backs_off_when_free_tracing_starts_to_cost():
    server = Server()
    server.run(3000)
    server.slowdown = 0.2
    server.run(4000)
    assert server.run(10_000)[1] < 0.0125
    assert server.pacing.slowdown == pytest.approx(1.2, abs=0.03)


def test_where_no_steps_can_be_compared_it_traces_little_and_claims_no_cost():
    pacing = Pacing()
    for step in range(1000):
        pacing.add(PacedStep(step, True, STEP_NS, step % 5 == 0, step % 5 == 0))
        pacing.next_chance(0)
    assert (pacing.share, pacing.slowdown, pacing.cost) == (0.02, None, None)


def test_steps_that_never_have_neighbours_are_taken_to_be_costly():
    pacing = Pacing()
    for step in range(2000):
        load = step if step % 2 else "usual"
        pacing.add(PacedStep(load, True, STEP_NS, step % 20 < 8, step % 20 < 8))
        pacing.next_chance(0)
    assert (pacing.share, pacing.slowdown) == (pytest.approx(0.1), 1)


def slowdown_found(step_factor, busy_factor=lambda at_s: 1.0, load=8):
    lasting = LastingSlowdown()
    for _ in range(STEPS_AHEAD):
        lasting.add_before(8, STEP_NS)
    for step in range(3000):
        at_s = step / 100
        lasting.add_after(load, round(STEP_NS * step_factor(at_s)))
        if step % 250 < 5:
            lasting.add_busy(load, round(STEP_NS * busy_factor(at_s)))
        if step % 100 == 0 and (found := lasting.found(at_s)):
            return found
    return None


def test_a_slowdown_that_lasts_is_found():
    assert slowdown_found(lambda at_s: 1.12) == pytest.approx(1.12)


def test_so_is_one_that_creeps_in_at_a_load_that_came_later():
    assert slowdown_found(lambda at_s: 2 + at_s / 30, lambda at_s: 2, load=16) > 1.05


def test_a_hiccup_another_load_and_slower_kernels_are_not_blamed_on_tracing():
    assert slowdown_found(lambda at_s: 2 if 5 < at_s < 8 else 1.01) is None
    assert slowdown_found(lambda at_s: 2, load=16) is None
    for change_s in (3.1, 5.1, 7.6):
        factor = lambda at_s, change_s=change_s: 2 if at_s > change_s else 1  # noqa: E731
        assert slowdown_found(factor, factor) is None
