"""The .specprof file: an SQLite database whose tables hold compressed blocks of integer rows.

To write, give rows and facts to a `writer.Writer`. It packs them into `blocks`, applies any size
cap, and commits them to one of the `stores`: a file, or memory for `--no-recording`.

To read, use `reader.Recording` for pandas frames, or `stream.Stream` for any length in fixed
memory. Both work from a `snapshot`, which gets past damage and leaves out rows beyond `limits`.
"""
