"""From a file's text to its known lines, in the order in which they were printed.

../texts.py leads a file through these:

    exports/      turns the JSON or CSV of a log service back into plain lines
    chunks.py     cuts the text into pieces that fit in memory
    scan.py       finds the known lines, outside what prompts/ hides and after repair.py's work
    order.py      puts them back into the order in which they were printed
    guesses.py    drops the origins that ../prefix.py guessed wrongly
"""
