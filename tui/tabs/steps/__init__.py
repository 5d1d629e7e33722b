"""The steps' tab: a sortable `table`, from which one step opens as a `timeline`."""
