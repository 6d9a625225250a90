"""The sections of compression.py."""
