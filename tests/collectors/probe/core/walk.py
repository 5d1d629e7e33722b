"""A random sequence of calls, and all that a core makes of it. It needs no package."""

import random

from specprof.collectors.probe.core.cuda_calls import CudaCalls
from specprof.collectors.probe.ring import BURST_ORDERS, DROPPED_COUNTS, DROPPED_TIMINGS, FACTS
from specprof.collectors.probe.step_records import TIMING_FIELDS
from tests.collectors.probe.core.bench import Bench

LANE_STATE = (
    *(name for name in TIMING_FIELDS if name != "collective_words"),
    *("is_open", "is_torn", "is_observed", "phase", "last_result_ns", "replays", "is_adding"),
)


class Walk:
    """The clock moves only between calls, since the cores read it a different number of times."""

    def __init__(self, core, clock, seed):
        self.bench, self.clock, self.random = Bench(core, 2048), clock, random.Random(seed)
        self.stamper, self.lane = self.bench.stamper, self.bench.lanes.lane
        self.log, self.depth = self.bench.heard, 0
        self.moves = [getattr(self, name) for name in dir(self) if name.startswith("move_")]
        clock.now_ns = 10**9 - 5000

    def run(self, moves):
        for _ in range(moves):
            self.step()
            if self.random.random() < 0.05:
                self.log += self.bench.ring.read()
        self.log += self.bench.ring.read()
        self.log += [self.bench.ring.words[at] for at in (DROPPED_COUNTS, DROPPED_TIMINGS)]
        self.bench.close()
        return self.log

    def step(self):
        self.clock.now_ns += self.random.randrange(1000)
        move = self.random.choice(self.moves)
        try:
            outcome = move()
        except (LookupError, KeyboardInterrupt) as error:
            outcome = repr(error)
        state = [int(getattr(self.lane, name)) for name in LANE_STATE]
        self.log.append((move.__name__, outcome, state, self.stamper.steps))

    def number(self):
        return self.random.choice([0, 1, -1, 2**63 - 1, -(2**63), self.random.getrandbits(40)])

    def numbers(self, multiple=1):
        return [self.number() for _ in range(multiple * self.random.choice([0, 1, 2, 15]))]

    def column(self):
        items = [*self.numbers(7), None, True, "name", [1, 2], (3,), {4: 5}, b"six"]
        items = self.random.sample(items, self.random.randrange(len(items)))
        forms = [items, tuple(items), iter(items), dict(enumerate(items)), None, bytes(len(items))]
        return self.random.choice(forms)

    def work(self, *args, **kwargs):
        """As a hooked function, or as a callback."""
        self.log.append((args, kwargs))
        self.depth += 1
        for _ in range(self.random.randrange(3) if self.depth < 4 else 0):
            self.step()
        self.depth -= 1
        self.clock.now_ns += self.random.randrange(1000)
        if self.random.random() < 0.1:
            raise self.random.choice([LookupError, KeyboardInterrupt])(self.number())
        return self.number()

    def move_begin(self):
        return self.stamper.begin(*self.random.choice([(), (self.number(),)]))

    def move_rest(self):
        return self.random.choice([self.stamper.idle, self.stamper.discard, self.stamper.flush])()

    def move_enter(self):
        return self.stamper.enter(self.random.randint(1, 4))

    def move_leave(self):
        return self.stamper.leave()

    def move_replay(self):
        return self.stamper.count_replay(1, two=2)

    def move_count(self):
        return self.stamper.count(*(self.number() for _ in range(5)), self.numbers(7))

    def move_copies(self):
        return self.stamper.send_copies(self.number(), self.column(), self.column())

    def move_fingerprint(self):
        names = dict.fromkeys(f"é{number}" for number in self.numbers())
        return self.stamper.fingerprint(names, self.numbers())

    def move_send(self):
        return self.stamper.send(FACTS, self.random.randbytes(self.random.randrange(30)))

    def move_begin_adding(self):
        if self.random.random() < 0.5:
            return self.stamper.begin_adding_next(1, two=2)
        return self.stamper.begin_adding(self.number())

    def move_add(self):
        self.lane.add_row(self.numbers(7))
        self.lane.added_prefills += self.random.randrange(2)
        self.lane.added_tokens += 3
        self.lane.collectives.extend(self.numbers())

    def move_count_added(self):
        return self.stamper.count_added(None, None)

    def move_settings(self):
        stamper, draw = self.stamper, self.random.random
        stamper.active, stamper.is_observed = draw() < 0.9, draw() < 0.3
        stamper.unhooked, stamper.passage_ns = int(16 * draw()), int(50 * draw())
        self.bench.ring.words[BURST_ORDERS] = draw() < 0.2

    def move_use_events(self):
        if self.random.random() < 0.3:
            self.stamper.is_on_gpu, cuda = True, CudaCalls(*map(self.cuda_call, CudaCalls._fields))
            self.stamper.use_events(self.random.choice([None, cuda, cuda, cuda]))

    def move_whole_step(self):
        """Events are read only of a step in which nothing has gone wrong."""
        self.stamper.begin()
        self.lane.tap_step = self.random.randrange(-2, 9)
        for phase in range(1, self.random.randrange(4)):
            self.stamper.enter(phase)
            self.stamper.leave()
        self.stamper.begin()
        return self.stamper.passed_tap_step

    def cuda_call(self, name):
        def call(*arguments):
            self.log += (name, repr(arguments))
            if (draw := self.random.random()) < 0.005:
                raise self.random.choice([LookupError, KeyboardInterrupt])(name)
            return {"is_capturing": draw < 0.05, "query": draw < 0.9}.get(name, draw)

        return call

    def move_timed(self):
        unused = self.random.choice([None, self.work])
        phase, reach = self.random.randint(1, 4), self.random.choice([0, 0, 1, 2, 3])
        return self.bench.hooked(self.work, phase, unused, unused, reach)(1, two=2)

    def move_watched(self):
        before, after = self.random.choices([None, self.work], k=2)
        return self.bench.hooked(self.work, 0, before, after)(1, two=2)


def compare(one, other, clock, seed, moves=400):
    logs = [Walk(core, clock, seed).run(moves) for core in (one, other)]
    for at, (ones, others) in enumerate(zip(*logs, strict=True)):
        assert ones == others, f"seed {seed}, after {logs[0][at - 1]}: {ones} != {others}"
    return logs[0]
