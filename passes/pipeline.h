// Pipelines as data. Passes never change, so each function here returns a new one.
#pragma once

#include "passes/pass.h"

namespace meshloom {

// The passes that take a module from any stage to kernels and planned memory.
PassPtr default_pipeline();

// Runs `pipeline`, or the default one if that is null, and leaves a module that can be assembled.
Module lower(const Module& module, const PassPtr& pipeline, const PassContext& context);

// `pass` with these options set, once they are checked.
PassPtr configure(const Pass& pass, const Options& options);

// These throw an Error if `pipeline` has no step of the name.
PassPtr insert_before(const PassPtr& pipeline, const std::string& name, const PassPtr& pass);
PassPtr insert_after(const PassPtr& pipeline, const std::string& name, const PassPtr& pass);
// Insertions are at the first step of the name, but these two treat each. A pass that replaces a
// stage counts as that stage.
PassPtr replace_steps(const PassPtr& pipeline, const std::string& name, const PassPtr& pass);
PassPtr drop_steps(const PassPtr& pipeline, const std::string& name);

}  // namespace meshloom
