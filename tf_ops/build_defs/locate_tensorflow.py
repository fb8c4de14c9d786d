"""Prints the folder and the version of the TensorFlow that this Python imports, if it has one."""

import importlib.metadata
import importlib.util
from pathlib import Path

if (spec := importlib.util.find_spec("tensorflow")) and spec.origin:
    root = Path(spec.origin).parent
    # Its distribution has several names, and importing it takes seconds.
    packages = importlib.metadata.distributions(path=[str(root.parent)])
    owner = next(x for x in packages if "tensorflow/__init__.py" in map(str, x.files or ()))
    print(root, owner.version, sep="\n")
