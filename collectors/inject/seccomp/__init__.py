"""Finding out what a server's seccomp filters would do to specprof's calls, before any is made."""
