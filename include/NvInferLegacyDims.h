// Dims2, Dims3, Dims4 and their kin.
#pragma once

#include "NvInferRuntimeBase.h"
