"""Time and memory of `specprof replay` with its default sweep. The target is 10 s a million tokens.

python -m benchmarks.replay_speed [--tokens 1000000] [--tokenizer NAME_OR_FOLDER]

The text is the standard library's source. Nearly all of it is completion, which costs most.
"""

from __future__ import annotations

import json
import sysconfig
import tempfile
from pathlib import Path

import click

from benchmarks.support.commands import measured
from specprof.collectors.traffic.tokenizer import load_tokenizer

TARGET_S_PER_TOKEN = 10 / 1e6


def source_text(tokens: int, tokenizer_name: str) -> str:
    tokenizer, texts = load_tokenizer(tokenizer_name), []
    for path in sorted(
        Path(sysconfig.get_path("stdlib")).rglob("*.py"), key=lambda p: p.parts[::-1]
    ):
        texts.append(path.read_text(encoding="utf-8", errors="replace")[:20_000])
        tokens -= len(tokenizer.encode(texts[-1:], False)[0])
        if tokens <= 0:
            break
    return "".join(texts)


def cut(text: str, size: int) -> list[str]:
    return [text[at : at + size] for at in range(0, len(text), size)]


def messages(texts: list[str]) -> list[dict[str, str]]:
    turns = [(("user", "Go on."), ("assistant", text)) for text in texts]
    return [{"role": role, "content": text} for turn in turns for role, text in turn]


@click.command()
@click.option("--tokens", default=1_000_000)
@click.option("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
def main(tokens: int, tokenizer: str) -> None:
    text, slow = source_text(tokens, tokenizer), []
    cases: dict[str, list[object]] = {
        "pairs": [{"prompt": "Go on.", "completion": each} for each in cut(text, 2000)],
        "short chats": [{"messages": messages([each])} for each in cut(text, 200)],
        "one conversation": [{"messages": messages(cut(text, 500))}],
        "one request": [{"prompt": "Go on.", "completion": text}],
        "one phrase repeated": [{"prompt": "Go on.", "completion": " and on" * (tokens // 2)}],
    }
    for name, lines in cases.items():
        with tempfile.NamedTemporaryFile("w") as traffic:
            traffic.writelines(f"{json.dumps(line)}\n" for line in lines)
            traffic.flush()
            run = measured("replay", traffic.name, "--tokenizer", tokenizer, "--json")
        replay = json.loads(run.output)
        count = replay["prompt_tokens"] + replay["completion_tokens"]
        print(f"{name}: {replay['requests']:,} requests, {count:,} tokens: {run}")
        if run.elapsed_s > TARGET_S_PER_TOKEN * max(count, 1e6):
            slow.append(name)
    if slow:
        raise click.ClickException(f"over the target: {', '.join(slow)}")


if __name__ == "__main__":
    main()
