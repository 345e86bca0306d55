// What the four sharding passes have in common.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "passes/pass.h"

namespace meshloom::distributed {

// The body of a pass over the functions that have global types. With no mesh, it changes nothing.
std::function<Module(const Module&, const PassContext&)> for_each_global_function(
    FunctionTransform transform);

// A stage with such a body, and no options.
Pass sharding_stage(std::string name, std::string summary, std::vector<std::string> needs,
                    std::function<FunctionPtr(const Function&, const Module&)> transform);

// The mesh that `function` runs on. Meshes that differ in name alone count as one; throws a located
// Error if there are others.
MeshPtr mesh_of(const Function& function, const Module& module);

}  // namespace meshloom::distributed
