// Programs include it out of habit. Its class, which no parser reads, is absent.
#pragma once

#include "NvOnnxParser.h"
