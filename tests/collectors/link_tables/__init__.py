"""Reading the files of `--link`."""
