"""What the tabs draw with: an `area`, `charts`, the `marks` of figures, and report `sections`."""
