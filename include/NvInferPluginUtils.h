// An older companion of NvInferPlugin.h.
#pragma once

#include "NvInferPlugin.h"
