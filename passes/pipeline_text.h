// Pipelines as the command line spells them: `Canonicalize, FuseOps(max_ops=4)`.
#pragma once

#include <string>
#include <string_view>

#include "passes/pass.h"

namespace meshloom {

PassPtr parse_pipeline(std::string_view text);  // a sequence
std::string print(const Pass& pass);

}  // namespace meshloom
