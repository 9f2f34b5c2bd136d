"""Answers `import tensorrt_lean` with tensorkiln."""

from tensorkiln.trt._alias import install

install()
