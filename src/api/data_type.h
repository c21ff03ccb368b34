// Paddle's element types and Sculler's.
#pragma once

#include "paddle/extension.h"
#include "sculler/dtype.h"

namespace sculler::api {

// Each raises for a type that the other side lacks.
DType dtype_of(paddle_infer::DataType type);
paddle_infer::DataType data_type_of(DType dtype);

}  // namespace sculler::api
