"""Answers `import tensorrt` with tensorkiln."""

import sys

import tensorkiln.trt

sys.modules[__name__] = tensorkiln.trt
