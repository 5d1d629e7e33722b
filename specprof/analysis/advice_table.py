"""What to change for each cause, and which figure should then move."""

COMPARE = "In `specprof compare BEFORE AFTER`,"
GENERIC = {
    "proposer": "Use a drafter that fits this traffic.",
    "interconnect": "Use fewer tensor-parallel ranks, a faster link or a faster all-reduce.",
    "rank-skew": "Find the rank that the others wait for, and what else uses its device or cores.",
    "draft-cost": "Use a smaller drafter or a shorter draft.",
    "verify-cost": "Verify fewer tokens a step: use a shorter draft or a narrower tree.",
    "host": "Profile the scheduler, and check for costly sampling options.",
    "draft-length": "Use a shorter draft.",
    "not-speculating": "Look in the start-up log for why speculation was turned off.",
    "broken-pairing": "Check that the drafter was made for this exact model and tokenizer.",
    "cold-cache": "Warm the lookup with typical traffic before you measure.",
    "cache-not-learning": "Use a lookup that learns from the output.",
    "low-coverage": "Match shorter n-grams, or use a trained drafter.",
    "context-decay": "Use a drafter that was trained on contexts this long.",
    "lost-graphs": "Look in the start-up log for why CUDA graphs are not used.",
    "drafter-collectives": "Run the drafter on one rank.",
    "kv-pressure": "Give the KV cache more memory, or admit fewer requests at once.",
    "too-little-data": "Record for longer while the server has traffic.",
    "turn-it-off": "Start the server without speculation.",
}
CONFIRM = dict.fromkeys(GENERIC, f"{COMPARE} tok/s should rise.")
