"""Toy envs, references and helpers that the tests share."""
