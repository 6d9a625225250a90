"""`mycoll topo`."""
