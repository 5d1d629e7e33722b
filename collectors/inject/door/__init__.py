"""The way into a server that needs no ptrace: a signal handler that `specprof run` leaves in it.

`environment` makes each Python below the command load `site_hook`, which installs the `doorbell`.
`entering` sends the signal, and hands the probe over on the socket of `listener`.
"""
