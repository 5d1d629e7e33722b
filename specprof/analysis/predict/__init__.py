"""What a change would gain. Start with `what_if`, which prices each cause.

`lengths` forecasts other draft lengths.
"""
