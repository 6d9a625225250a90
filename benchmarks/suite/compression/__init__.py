"""The sections of slow_link.py."""
