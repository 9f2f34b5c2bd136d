"""Answers `import tensorrt` with tensorkiln."""

from tensorkiln.trt._alias import install

install()
