"""What setup.py needs to know about the machine that it builds on."""
