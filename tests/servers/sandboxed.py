"""A server that installs seccomp filters while it runs. It is its own adapter.

For each line of standard input it installs that filter, if any, and then answers with its steps.
It imports little and has one thread, so that the probe has to make every call that it can.
"""

import sys

if __name__ == "__main__":
    import json
    import os
    import select

    class Engine:
        steps = 0

        def step(self):
            self.steps += 1

    engine, lines = Engine(), select.poll()
    lines.register(0, select.POLLIN)
    while True:
        engine.step()
        if lines.poll(5):
            if not (line := os.read(0, 1 << 20)):
                break
            if wanted := json.loads(line):
                from filtered import install

                install(**wanted)
            os.write(1, b"%d\n" % engine.steps)
else:
    from specprof.adapter import Step, Watch

    def locate():
        return sys.modules["__main__"].Engine

    def describe(engine):
        return {"method": "ngram", "draft_depth": 3}

    def hooks(engine, installer):
        def count(*_):
            installer.tracker.add_request(drafted=3, accepted=2, context_tokens=10)

        yield Watch(engine, "step", after=count)
        yield Step(engine, "step")
