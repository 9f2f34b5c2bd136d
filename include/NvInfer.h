// TensorRT's C++ API, versions 7 to 11, answered by tensorkiln. Link with -ltensorkiln.
#pragma once

#include "tensorkiln/api.h"
