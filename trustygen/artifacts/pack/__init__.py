"""Turns binaries into a release tarball and loadable images, with no Docker and no registry."""
