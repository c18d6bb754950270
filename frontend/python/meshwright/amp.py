"""Training in float16 or bfloat16. See docs/precision.md."""

from meshwright._amp import GradScaler, decorate

__all__ = ["GradScaler", "decorate"]
