"""Env adapters: the only code that knows each library's autoreset rules."""

from lit_rl.envs.source import Backend, EnvSource

__all__ = ["Backend", "EnvSource"]
