// Loading and running engines.
#pragma once

#include "tensorkiln/api.h"
