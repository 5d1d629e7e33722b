"""Collectives and idle time for untraced steps, from like traced ones. Start with `collectives`."""
