"""Takes a package from conda-forge, for a repository rule."""

def install_from_conda_forge(ctx, package, folder):
    """Unpacks `package`, without its dependencies.

    Args:
      ctx: The repository rule's context.
      package: Its name and version, as conda takes them.
      folder: Where it goes, in the repository.

    Returns:
      Whether that worked. It needs micromamba or conda.
    """
    conda = ctx.which("micromamba") or ctx.which("conda")
    options = ["-y", "-q", "--no-deps", "--override-channels", "-c", "conda-forge"]
    return bool(conda) and not ctx.execute([conda, "create", "-p", ctx.path(folder), package] + options).return_code
