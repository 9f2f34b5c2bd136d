// Types, shapes and logging.
#pragma once

#include "tensorkiln/interfaces.h"
