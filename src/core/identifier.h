#pragma once

#include <string>

namespace meshloom {

// Throws an Error unless text can hold `name` without quotes, as that of a symbol or a buffer.
void check_identifier(const std::string& name);

}  // namespace meshloom
