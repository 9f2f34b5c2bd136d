// Loading and running engines.
#pragma once

#include "tensorkiln/runtime.h"
