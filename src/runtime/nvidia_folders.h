// Where NVIDIA's libraries may be installed.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

namespace meshloom::runtime {

// In the order in which to try them. The first, empty, leaves the search to the loader. `wheel` is
// the folder that the library's Python package makes under nvidia/.
std::vector<std::filesystem::path> nvidia_folders(std::string_view wheel);

}  // namespace meshloom::runtime
