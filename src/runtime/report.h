// What a program does and costs, found without running it.
#pragma once

#include <string>

#include "runtime/platform.h"
#include "runtime/program.h"

namespace meshloom::runtime {

// A JSON object, at the symbols' typical values. docs/runtime.md lists the keys.
std::string report_of(const Program& program, const Platform& platform);

}  // namespace meshloom::runtime
