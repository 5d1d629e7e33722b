"""What the tabs draw with: an `area` and its boxes, `charts`, and the `marks` of figures."""
