"""The releases of TensorFlow that diffops serves. setup.py reads this, so it imports nothing."""

SUPPORTED = ("2.20", "2.21", "2.22")


def release_of(version: str) -> str:
    """TensorFlow's C++ interface changes with each of these."""
    return ".".join(version.split(".")[:2])


def glue_of(release: str) -> str:
    """The name of the library that joins the kernels to that release."""
    return f"_glue_{release}.so"


def unsupported(version: str) -> str:
    return (
        f"diffops needs TensorFlow {SUPPORTED[0]} to {SUPPORTED[-1]}, but TensorFlow {version} is "
        f"installed. Run `pip install 'tensorflow=={SUPPORTED[-1]}.*'` (or the same for "
        "tensorflow-cpu), and then install diffops again."
    )
