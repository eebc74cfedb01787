"""Vector fields, encoders, solving and training: all the code that needs torch."""

# Imported with the package, since a parent may fork before it uses any other part of this one.
from skreservoir._torch.forks import fork_safe

__all__ = ["fork_safe"]
