"""What only the dashboard shows: figures over time, for each step, and at other settings.

Start with `dashboard_data`.
"""
