"""The `mycoll` command, with a package for each subcommand."""
