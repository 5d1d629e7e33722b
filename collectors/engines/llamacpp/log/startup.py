"""What llama-server says as it starts, and the command that people paste above its log."""

from __future__ import annotations

from specprof.collectors.engines.llamacpp.options import drafter_types
from specprof.collectors.logs.log_format import LogFormat
from specprof.collectors.logs.patterns import Line, Values
from specprof.collectors.logs.runs import Notes
from specprof.redaction import last_part

LOG = LogFormat("llamacpp")

BUILD = Line(
    r"build(?:_info)? : b?(?P<number>INT)(?: \(|-)(?P<commit>[0-9a-f]{7,12})",
    keywords=("build:", "build_info"),
)
SLOTS = Line(  # where line breaks are lost, the next line's uptime follows at once
    r"initializing slots , n_slots = (?P<slots>INT)(?:\d\.\d\d\.\d{3}|(?![\d.]))",
    keywords=("n_slots",),
)
COMMAND = Line(
    r"llama-server(?:\.exe)?[\s\\^]{1,20}--?[a-z]",
    r"--spec-type(?:=|\s{1,9})(?P<types>[a-z][\w,-]{0,119})",
    r"\s(?P<has_model>-md|-hfd|--model-draft|--spec-draft-(?:model|hf))\s",
    needs="",
    keywords=("llama-server",),
)


@LOG.start(Line(r"load_model : loading model '(?P<model>[^'\n]{1,8000})'"))
def _start(values: Values, notes: Notes) -> None:
    notes.facts |= {"model": last_part(values["model"]), "ranks": 1, "method": None}


@LOG.setting(BUILD)
def _build(values: Values, notes: Notes) -> None:
    notes.facts["version"] = f"{values['number']} ({values['commit']})"


@LOG.setting(Line(r"adding speculative implementation '(?P<name>[\w-]{1,40})'"))
def _drafter(values: Values, notes: Notes) -> None:
    notes.facts["method"] = ",".join(filter(None, (notes.facts.get("method"), values["name"])))


@LOG.setting(Line(r"loading draft model '"))
def _draft_model(values: Values, notes: Notes) -> None:
    notes.settings.setdefault("spec-type", "draft-simple")


@LOG.setting(SLOTS)
def _slots(values: Values, notes: Notes) -> None:
    notes.settings["parallel"] = values["slots"]


@LOG.setting(COMMAND)
def _command(values: Values, notes: Notes) -> None:
    """A drafter that never drafts may leave no other trace."""
    options = {"spec-type": values["types"] or ""}
    if values["has_model"]:
        options["spec-draft-model"] = ""
    notes.settings.pop("spec-type", None)
    if types := drafter_types(options):
        notes.settings["spec-type"] = ",".join(types)
