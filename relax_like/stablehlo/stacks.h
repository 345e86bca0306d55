// Tensors of one type as the rows of a stack, [count, ...].
#pragma once

#include <vector>

#include "relax_like/builder.h"

namespace meshloom::stablehlo {

Value stack_rows(Builder& builder, std::vector<Value> rows);
Value row_of(Builder& builder, Value stack, int64_t index);

}  // namespace meshloom::stablehlo
