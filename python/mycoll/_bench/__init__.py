"""`mycoll bench`."""
