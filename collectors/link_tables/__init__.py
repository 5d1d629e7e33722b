"""The files of `--link`, saved or pasted, as a `LinkTable`.

Start at `reading`, which tries each format: `linkbench`, `nccl_tests` and `topology`.
"""
