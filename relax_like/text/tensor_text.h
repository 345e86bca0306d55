// Constants in text: `f32(1.5)` is a scalar, `i32[2, 2](1, 2, 3, 4)` lists the elements in
// row-major order, `f32[8](0.0)` repeats one, and `f32[512]("0x0000803f...")` gives the bytes.
#pragma once

#include <string>

#include "core/lexer.h"
#include "core/tensor.h"

namespace meshloom {

std::string print(const Tensor& tensor);
Tensor parse_tensor(Lexer& lexer);

}  // namespace meshloom
