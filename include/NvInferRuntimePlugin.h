// The plugin interfaces and their registry.
#pragma once

#include "tensorkiln/plugin_registry.h"
