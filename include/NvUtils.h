// Programs for versions 7 and 8 include it out of habit. Its functions, which rearrange weights, are absent.
#pragma once

#include "NvInfer.h"
