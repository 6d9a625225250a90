"""How a machine is wired, and `mycoll topo`."""
