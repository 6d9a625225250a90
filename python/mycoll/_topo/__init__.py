"""How a machine is wired: probing it, and reading and writing topology files."""
