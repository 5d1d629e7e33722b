"""The words that stand before and after a user's text in a log."""

import re

from specprof.collectors.logs.scanning.keywords import Keywords

# In any program's log or JSON, the value of a field with such a name is a user's.
PRIVATE_FIELDS = (
    *("prompt", "prompts", "input", "inputs", "query", "instructions", "stop", "text", "content"),
    *("output", "outputs", "response", "completion", "generated_text", "generated_texts"),
    *("reasoning", "reasoning_content", "thinking", "arguments"),
)
FIELD_MARKS = {
    form.format(spelling, quote)
    for name in PRIVATE_FIELDS
    for spelling in (name, name.capitalize())
    for form in ("{}: {}", "{}={}", "{}: [{}", "{}=[{}", "{1}{0}{1}:")
    for quote in ("'", '"', '\\"')
}
# After one of these, all that is in quotes in the line is a user's.
REQUEST_MARKS = {
    *(": prompt: ", ": params: SamplingParams(", "Generated response "),  # vLLM
    *(" JSON body: ", "Received messages request ", "response_body="),
    *("Receive: obj=", "Receive OpenAI: obj=", "Finish: obj="),  # SGLang
    *('"request.received', '"request.finished'),
    *("log_server_r: request: ", "log_server_r: response: {", "Parsed message: "),  # llama.cpp
    *("launching slot : {", "http: streamed chunk: data: {"),
    *('"messages":', '"choices":', r"\"messages\":", r"\"choices\":", "'messages':", "messages=["),
}
# After one of these, a user's text comes bare, with its own line breaks.
BARE_MARKS = {
    *("model_output: ", "Model output: ", "delta_text: ", "cur_text = ", "generated text: "),
}
# The same in llama.cpp, whose lines may have no time. It prints these only among its debug lines.
DEBUG_MARKS = {
    *("Parsing chat message: ", "Parsing input with format ", "Parsing PEG input with format "),
    *("Parsed partial JSON: ", "formatted_chat.prompt: ", ": draft prompt: ["),
    *("params_from_: Grammar", "params_from_: Converted grammar: ", "params_from_: JSON schema: "),
    *("->draft detokenized ", "->main detokenized "),
}
# After one of these comes one token's id, and perhaps its text.
NEXT_TOKEN = ", next token: "
TOKEN_MARKS = {
    *(NEXT_TOKEN, " draft candidate ", "accepted tokens: sampled="),
    *("slot decode token, id=", "generate_draft: id="),
}
ESCAPED_BREAK = "\\n"  # a string of several lines is no line of the server's own, whatever its name
MARKS = Keywords(
    sorted({*FIELD_MARKS, *REQUEST_MARKS, *BARE_MARKS, *DEBUG_MARKS, *TOKEN_MARKS, ESCAPED_BREAK})
)
OF_MANY_LINES = {n for n, word in enumerate(MARKS.words) if word in BARE_MARKS | DEBUG_MARKS}
# Of their starts and ends, in a line that JSON has escaped once more.
SIGNS_OF_REQUESTS = (*(set(MARKS.words) - {ESCAPED_BREAK}), r"\\n", "', ", r"\", ")

# What the engines print right after a user's text.
NEXT_FIELD = re.compile(
    r"""['"], '?(?:params|\w{0,9}_ids|\w{1,9}_token_ids|finish_reason|meta_info)'?[:=]"""
)
DEBUG_LINE = re.compile(
    r"que +(?:start_loop|post): |res +(?:send|add_waiting_|remove_waiti): |slot process_toke: "
    r"|srv +(?:stop|update_chat_|params_from_): |: (?:http: stream|all results received)"
    r"|: (?:run slots completed|decoding batch)|\| launching slot : | draft candidate +\d+, pos "
    r"|Parsing (?:PEG )?input with format |Parsed message: "
)
TASK = re.compile(r"\| task \d{1,15} \|")
TOKEN = re.compile(r"[\d ,:.()pos]{1,50}'(?:[^\n]{0,40}'|[^\n]{0,40})|[\d ,:.()pos]{1,50}(?<=\d)")
