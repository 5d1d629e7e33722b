"""The forecast of other draft lengths, behind the report, the dashboard, `replay` and `tune`.

It is Leviathan's model: one acceptance rate, and a step whose cost is linear in the length.
`tokens` and `step_cost` each add one term to that, and `curve` weighs their shapes against the
runs that were made. `forecast` joins the two. docs/reference/forecast.md has the method.
"""
