"""The JSON and CSV in which log services, containers and benchmarks save their output.

Each record of a log becomes a plain line again, with its origin and time as a prefix. Any other
record of JSON becomes one line of its figures. No prompt or answer in a record is kept.

plain.py tells what kind of text it has. records.py reads one record, of those that
json_stream.py and tables.py take out of a text of any size.
"""
