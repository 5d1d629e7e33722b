"""How a phase lies to the call that marks it."""

WHOLE_CALL = 0
FROM_CALL_ON = 1  # another hook ends it
UNTIL_RETURN = 2  # another hook has started it
AMID_SAMPLING = 3  # the whole call, even inside sampling, which then goes on
