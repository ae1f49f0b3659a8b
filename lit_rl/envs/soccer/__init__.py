"""A two-player grid game."""
