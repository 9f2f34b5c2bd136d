// An older name of NvInferRuntime.h.
#pragma once

#include "NvInferRuntime.h"
