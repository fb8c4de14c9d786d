"""Stands in for bazel_skylib, which Bazel's own packages load but this build never uses."""

def bzl_library(**_kwargs):
    pass
