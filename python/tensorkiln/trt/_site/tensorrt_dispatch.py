"""Answers `import tensorrt_dispatch` with tensorkiln."""

from tensorkiln.trt._alias import install

install()
