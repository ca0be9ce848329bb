"""What a user's adapter may import. docs/adapters.md describes it, and these names keep their meanings."""

from .runtime.adapter import Absent, Bound, Call, Tensors, require
from .runtime.protocol import Header as Shape
from .runtime.protocol import Skip

__all__ = ["Absent", "Bound", "Call", "Shape", "Skip", "Tensors", "require"]
