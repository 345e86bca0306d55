#pragma once

#include <functional>
#include <string>

#include "core/error.h"

namespace meshloom {

// Tells the user of something that works, but is probably not what they want. With no handler, the
// text goes to the standard error. Both functions are safe from several threads.
void warn(const Location& where, const std::string& message);
void set_warning_handler(std::function<void(const std::string& text)> handler);

}  // namespace meshloom
