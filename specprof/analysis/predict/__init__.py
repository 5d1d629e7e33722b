"""What a change would gain. Every figure here is an estimate. Start with `what_if`.

`what_if` prices each cause, and `ceilings` a perfect drafter and a free link. `forecast` gives
other draft lengths and loads, from `step_cost` and `shorter_drafts`.
"""
