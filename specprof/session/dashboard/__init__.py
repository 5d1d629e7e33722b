"""Putting the dashboard on the terminal (`showing`), and reading its figures (`feed`)."""
