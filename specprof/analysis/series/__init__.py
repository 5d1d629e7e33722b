"""What only the dashboard and the export show: figures over time, by step, and at other settings.

Start with `dashboard_data`.
"""
