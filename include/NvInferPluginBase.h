// The plugin interfaces.
#pragma once

#include "NvInferRuntimePlugin.h"
