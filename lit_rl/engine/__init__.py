"""The only code that compiles, captures, casts or reduces, or uses less public torch and Lightning API."""

from lit_rl.engine.accelerator import CompileMode
from lit_rl.engine.engine import Engine, accelerated

__all__ = ["CompileMode", "Engine", "accelerated"]
