"""What a change would gain. Start with `what_if`, which prices each cause.

`forecast` gives other draft lengths, from the model of a step in `step_cost`.
"""
