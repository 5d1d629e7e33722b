"""What a change would gain. Start with `what_if`, which prices each cause.

`forecast` gives other draft lengths and loads, from the model of a step in `step_cost`.
"""
