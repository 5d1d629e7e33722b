"""The runs that `specprof tune` makes: a server at several draft lengths, under several loads.

Start at `runner`. `plan` checks what the user asked for, with `templates` for the two commands that
have a placeholder. `server` starts one server, `loads` puts it to work, and `recording` records
that. `folder` keeps the runs, and `shares` says which prompts each of them gets.
"""
