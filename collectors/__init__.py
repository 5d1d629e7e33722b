"""Everything that touches a server or reads its output. It yields the rows of a recording.

Start at `collector` for a live server, and at `user_files` for a file. docs/architecture.md says
what each package is for.
"""
