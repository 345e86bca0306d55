// Proofs about the indices that a user writes. Each symbol is taken to be at least 1.
#pragma once

#include <map>
#include <string>

#include "tir/kernel.h"

namespace meshloom::tir {

// False if it is not proved, or if `value` uses an iterator.
bool is_always_positive(const SymInt& value);

// Throws an Error unless every iterator is in scope, and every load is proved to lie within the
// shape of its buffer. The conditions of the choices around a load count.
void check_bounds(const Block& block, const std::map<std::string, Shape>& shapes);

}  // namespace meshloom::tir
