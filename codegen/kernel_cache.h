// Compiled kernels on disk, in MESHLOOM_CACHE_DIR or else the user's XDG cache folder.
//
// The cache only saves time. Any trouble with it is a miss, and never an error.
#pragma once

#include <functional>
#include <string>

namespace meshloom {

// What `build` returned for `key`, in this process or an earlier one. The key spells out all that
// the result depends on: source, compiler, flags and processor.
std::string cached(const std::string& key, const std::function<std::string()>& build);

}  // namespace meshloom
