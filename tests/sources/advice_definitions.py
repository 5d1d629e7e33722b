"""The flags, keys, methods and variables that a release really defines. A mention is not enough."""

import ast
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from tests.sources.advice import Defined
from tests.sources.reader import Source


def vllm(source: Source) -> Defined:
    defined: Defined = {flag: set() for flag in _flags(source.folder / "engine/arg_utils.py")}
    for table in source.members("envs").get("environment_variables", []):
        keys = getattr(table.value, "keys", [])
        defined |= {key.value: set() for key in keys if isinstance(key, ast.Constant)}
    module = "config.speculative" if source.module("config.speculative") else "config"
    aliases = source.members(module)
    for name, (node, *_) in source.members(f"{module}:SpeculativeConfig").items():
        if isinstance(node, ast.AnnAssign) and "init=False" not in ast.unparse(node):
            defined[f'"{name}"'] = set(_literals(node.annotation, aliases))
    return defined


def sglang(source: Source) -> Defined:
    defined: Defined = {flag: set() for flag in _flags(source.folder / "srt/server_args.py")}
    for place in ("srt.server_args:ServerArgs", "srt.arg_groups.fields.*:*"):
        for name, nodes in source.members(place).items():
            defined |= {flag: set() for node in nodes for flag in _field_flags(name, node)}
    defined |= {name: set() for name in source.members("srt.environ:Envs") if name.isupper()}
    if "--speculative-algorithm" in defined:
        defined["--speculative-algorithm"] = _algorithms(source)
    return defined


def transformers(source: Source) -> Defined:
    config = source.members("generation.configuration_utils:GenerationConfig")["__init__"][0]
    generate = source.members("generation.utils:GenerationMixin")["generate"][0]
    names = [call.args[0].value for call in _calls(config, "pop") if _is_text(call.args[0])]
    return {name: set() for name in (*names, *(argument.arg for argument in generate.args.args))}


def llamacpp(programs: Path) -> Defined:
    """From the `--help` of the programs in a folder, which start nothing."""
    defined: Defined = {}
    for program, prefix in (("llama-server", ""), ("llama-lookup-create", "llama-lookup-create ")):
        command = [programs / program, "--help"]
        text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        defined |= {prefix + flag: values for flag, values in options_in_help(text).items()}
    return defined


def options_in_help(text: str) -> Defined:
    defined: Defined = {}
    for flags, value, about in re.findall(
        r"^(-[\w.-]+(?:, +-[\w.-]+)*)(?: (\S+))?(.*(?:\n .*)*)", text, re.MULTILINE
    ):
        if "has been removed" not in about:
            allowed = "".join(re.findall("allowed values: (.*)", about))
            values = set(re.findall(r"[\w-]+", f"{value} {allowed}"))
            defined |= dict.fromkeys(re.split(", +", flags), values)
    return defined


def _is_text(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _calls(tree: ast.AST, name: str) -> Iterator[ast.Call]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == name:
            yield node


def _flags(file: Path) -> Iterator[str]:
    """A flag that is kept only to warn or to refuse does not count."""
    for call in _calls(ast.parse(file.read_bytes()), "add_argument") if file.exists() else ():
        options = {word.arg: ast.unparse(word.value) for word in call.keywords}
        is_retired = re.search("Deprecated|Removed", options.get("action", ""))
        if not is_retired and options.get("deprecated") != "True":
            yield from (argument.value for argument in call.args if _is_text(argument))


def _field_flags(name: str, node: ast.AST) -> list[str]:
    """SGLang makes a flag of each field that is annotated `A[type, help or Arg(...)]`."""
    if not isinstance(node, ast.AnnAssign) or not ast.unparse(node.annotation).startswith("A["):
        return []
    options = {word.arg: word.value for call in _calls(node, "Arg") for word in call.keywords}
    given = {key: ast.literal_eval(options[key]) for key in options.keys() & {"cli_name", "no_cli"}}
    return [] if given.get("no_cli") else [given.get("cli_name", f"--{name.replace('_', '-')}")]


def _algorithms(source: Source) -> set[str]:
    """The members of an enum or, in 0.5.5 and 0.5.6, the entries of a registry."""
    place = "srt.speculative.spec_info"
    tree = ast.parse((source.folder / "srt/speculative/spec_info.py").read_bytes())
    calls = _calls(tree, "register_speculative_algorithm")
    registered = {call.args[0].value for call in calls if _is_text(call.args[0])}
    return registered | set(filter(str.isupper, source.members(f"{place}:SpeculativeAlgorithm")))


def _literals(annotation: ast.AST, aliases: dict[str, list[ast.AST]]) -> Iterator[str]:
    for node in ast.walk(annotation):
        if _is_text(node):
            yield node.value
        elif isinstance(node, ast.Name):
            for alias in aliases.get(node.id, []):
                if isinstance(alias, ast.Assign):
                    yield from _literals(alias.value, aliases)
