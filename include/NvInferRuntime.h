// Loading and running engines.
#pragma once

#include "tensorkiln/refit.h"
