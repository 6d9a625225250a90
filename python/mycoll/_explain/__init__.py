"""`mycoll explain`."""
