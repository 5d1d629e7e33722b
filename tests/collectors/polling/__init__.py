"""`attach --url` and saved scrapes, against replayed replies and real servers."""
