"""Log lines in the forms that llama-server has had."""

SLOT = "slot print_timing: id  {slot} | task {task} | "


def request(form, task, steps, accepted, drafts, slot=0, uptime_s=None):
    """Each step takes 20 ms, and each draft has four tokens."""
    second = task if uptime_s is None else uptime_s
    head = f"{second // 60}.{second % 60:02}.100.200 I " + SLOT.format(slot=slot, task=task)
    times = [
        "prompt eval time =      90.00 ms /     9 tokens",
        f"       eval time = {steps * 20:10.2f} ms / {1 + steps + accepted:5} tokens",
        f"      total time = {steps * 20 + 90:10.2f} ms / {10 + steps + accepted:5} tokens",
    ]
    counts = f"= 0.50000 ({accepted:5} accepted / {4 * drafts:5} generated)"
    if form == "slot-once":
        lines = [head, *times, *[f"draft acceptance rate {counts}"] * (drafts > 0)]
    elif form == "slot-twice":
        lines = [head, *times, *[head, f"draft acceptance rate {counts}"] * (drafts > 0)]
    else:
        name = "len" if form == "slot-always" else "acceptance length"
        last = f"draft acceptance {counts}, mean {name} = {1 + accepted / max(drafts, 1):5.2f}"
        own = ["n_decoded =     9, tg =  50.00 t/s", *times, "   graphs reused =     7"]
        lines = [head + line for line in (*own, *[last] * (drafts > 0))]
    return "".join(f"{line}\n" for line in lines)


def statistics(name, requests, calls, drafts, accepted):
    return (
        f"statistics {name}: #calls(b,g,a) = {requests} {calls} {drafts}, #gen drafts = {drafts}, "
        f"#acc drafts = 1, #gen tokens = {4 * drafts}, #acc tokens = {accepted}, "
        f"dur(b,g,a) = 0.001, {calls:.3f}, 0.004 ms\n"
    )


def chain(requests):
    lookup = statistics("ngram-mod", requests, 50 * requests, 10 * requests, 30 * requests)
    return lookup + statistics("draft-mtp", requests, 40 * requests, 40 * requests, 20 * requests)
