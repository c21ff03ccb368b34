/* The name under which Paddle's programs include the C API. */
#pragma once

#include "sculler/c_api.h"
