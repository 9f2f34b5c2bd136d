// Types, shapes and logging.
#pragma once

#include "tensorkiln/basics.h"
