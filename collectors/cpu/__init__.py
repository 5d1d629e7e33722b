"""Whether the server gets the cores that it wants, as /proc and /sys show it.

`threads` reads how long a process's threads ran and waited, and `cgroups` reads its CPU limit.
`extension` adds a sample of both to a collector every second.
"""
