"""One module or package for each tab, and the help. `tab` has what they all offer."""
