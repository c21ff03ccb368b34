// Another of the names under which Paddle's programs include the C++ inference API.
#pragma once

#include "paddle_inference_api.h"
