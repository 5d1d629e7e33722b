"""What `report` and `compare` print for known inputs, frozen so that no change goes unseen.

`commands.py` lists the commands. `expected/` holds their output, and `digests.txt` a digest of it
where the input is other people's. After a change that is meant, run this and read the diff:

    SPECPROF_SNAPSHOTS=update scripts/test --engines tests/golden
"""
