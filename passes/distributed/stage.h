// What the four sharding passes have in common.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "passes/pass.h"

namespace meshloom::distributed {

// A stage that transforms each function, and leaves a module with no mesh as it is.
Pass sharding_stage(std::string name, std::string summary, std::vector<std::string> needs,
                    std::function<FunctionPtr(const Function&, const Module&)> transform);

// The mesh that `function` runs on. Meshes that differ in name alone count as one; throws a located
// Error if there are others.
MeshPtr mesh_of(const Function& function, const Module& module);

}  // namespace meshloom::distributed
