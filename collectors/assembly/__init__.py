"""From the records that a server's processes send of each step to the rows of a recording.

In `assembler`, `Replicas` gives each record to the `Assembler` of its replica. That waits until
every rank has reported a step, and `step_rows` then works out the step's rows.
"""
