"""A tokenizer of a few words. It is plain JSON, which every release of tokenizers reads."""

import json

WORDS = ["?", "<s>", "</s>", "system", "user", "assistant", "tool", "a", "b", "c", "d", "é", "f"]
TEMPLATE = (
    "{{ bos_token }} {% for each in messages %}{{ each.role }} "
    "{% generation %}{{ each.content }}{% endgeneration %} {{ eos_token }} {% endfor %}"
    "{% if add_generation_prompt %}assistant {% endif %}"
)
_TEXT = {"Sequence": {"id": "A", "type_id": 0}}
_FLAGS = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
DESCRIPTION = {
    "version": "1.0",
    "model": {
        "type": "WordLevel",
        "vocab": {word: index for index, word in enumerate(WORDS)},
        "unk_token": "?",
    },
    "added_tokens": [{"id": 2, "content": "</s>", "special": True, **_FLAGS}],
    "pre_tokenizer": {"type": "WhitespaceSplit"},
    "post_processor": {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, _TEXT],
        "pair": [_TEXT, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
    },
    # Both must be ignored.
    "truncation": {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0},
    "padding": {
        "strategy": {"Fixed": 30},
        "direction": "Right",
        "pad_id": 0,
        "pad_type_id": 0,
        "pad_token": "?",
    },
}
UNKNOWN_PART = {"pre_tokenizer": {"type": "NotYetInvented"}}


def write_tokenizer(folder, template=TEMPLATE):
    (folder / "tokenizer.json").write_text(json.dumps(DESCRIPTION))
    settings = {"bos_token": "<s>", "eos_token": {"content": "</s>"}, "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return str(folder)
