"""The dashboard. It shows the results of an analysis, and computes none.

`app` is the Textual application, which reads figures and keys; `command_keys` adds the keys that
give a live server commands. `tabbed_view` draws the whole screen as lines, with one of the `tabs`
in it, and `lines_widget` sends those lines to the terminal. Start with `tabbed_view`.
"""
