"""Finding out what a server's seccomp filters would do to specprof's calls, before any is made.

Start at `needed_calls`. Root judges them by `reading` the filters. Others make a `trial` of them,
where `kinship` shows that specprof is under the same filters as the server.
"""
