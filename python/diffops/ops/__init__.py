"""A package for each op, which holds all of its Python. docs/adding-an-op.md names the files.

Importing an op's package registers its gradients and its batching rule. The modules beside the
packages are what several ops share.
"""

from diffops.ops import _batching  # noqa: F401
