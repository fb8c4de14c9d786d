"""Takes packages from conda-forge, for a repository rule."""

def install_from_conda_forge(ctx, packages, folder, dependencies = False):
    """Unpacks `packages`.

    Args:
      ctx: The repository rule's context.
      packages: Their names and versions, as conda takes them.
      folder: Where they go, in the repository.
      dependencies: Whether those come too.

    Returns:
      Whether that worked. It needs micromamba or conda.
    """
    conda = ctx.which("micromamba") or ctx.which("conda")
    options = ["-y", "-q", "--override-channels", "-c", "conda-forge"] + ([] if dependencies else ["--no-deps"])
    return bool(conda) and not ctx.execute([conda, "create", "-p", ctx.path(folder)] + packages + options, timeout = 3600).return_code
