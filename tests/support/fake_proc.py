"""A made-up /proc, with the cgroup file systems that its processes see."""

import os
import shutil

PID = 2**22 + 7  # above every real one


class FakeProc:
    def __init__(self, root):
        self.root, self.folder = root, root / str(PID)
        self.set_threads({PID: (1, 0)})

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def set_threads(self, threads, ended_ms=0):
        """The milliseconds that each has run and waited, by its id."""
        shutil.rmtree(self.folder / "task", ignore_errors=True)
        for thread, (ran_ms, waited_ms) in threads.items():
            self.write(
                f"{PID}/task/{thread}/schedstat", f"{ran_ms * 10**6} {waited_ms * 10**6} 0\n"
            )
        total_ms = ended_ms + sum(ran_ms for ran_ms, _ in threads.values())
        ticks = total_ms * os.sysconf("SC_CLK_TCK") // 1000
        self.write(f"{PID}/stat", f"{PID} (a) b) S{' 0' * 10} {ticks} 0{' 0' * 30}\n")

    def mount(self, version, top="/", viewer="self", at="/sys/fs/cgroup"):
        """Gives the mount's folder."""
        kind = "cgroup2 cgroup2 rw" if version == 2 else "cgroup cgroup rw,cpu,cpuacct"
        escaped = at.replace(" ", r"\040")
        lines = [
            "30 20 0:30 / /sys/fs/cpuset rw - cgroup cgroup rw,cpuset",
            f"31 20 0:31 {top} {escaped} rw,relatime shared:9 - {kind}",
        ]
        self.write(f"{viewer}/mountinfo", "\n".join(lines) + "\n")
        return self.root / f"{viewer}/root{at}"

    def join(self, version, cgroup):
        lines = f"4:cpuset:/other\n3:cpu,cpuacct:{cgroup}\n0::/other\n"
        self.write(f"{PID}/cgroup", f"0::{cgroup}\n" if version == 2 else lines)

    def set_cgroup(self, version, folder, cores=None, throttled_ms=0):
        quota = cores and round(cores * 100_000)
        if version == 2:
            self.write(folder / "cpu.max", f"{quota or 'max'} 100000\n")
            throttled = f"throttled_usec {throttled_ms * 1000}"
        else:
            self.write(folder / "cpu.cfs_quota_us", f"{quota or -1}\n")
            self.write(folder / "cpu.cfs_period_us", "100000\n")
            throttled = f"throttled_time {throttled_ms * 10**6}"
        self.write(folder / "cpu.stat", f"nr_periods 9\nnr_throttled 3\n{throttled}\nnr_bursts 0\n")
