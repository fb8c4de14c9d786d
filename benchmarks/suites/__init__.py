"""Each module has `jobs(settings)`, and `METHOD`, which is stored with its figures."""
