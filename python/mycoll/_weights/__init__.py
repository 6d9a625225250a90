"""Loads a checkpoint on all ranks of a group, while storage serves it only once."""
