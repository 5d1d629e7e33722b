"""Running a user's `--adapter` in the server, with checks on all it does. Start at `running`."""
