"""Compares run folders over their seeds. Nothing here imports torch."""
