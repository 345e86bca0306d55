#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace meshloom {

// "; did you mean X?" for the known name nearest to `name`, or "" if none is near.
std::string suggestion(std::string_view name, const std::vector<std::string>& known);

}  // namespace meshloom
