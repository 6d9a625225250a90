"""`mycoll doctor`."""
