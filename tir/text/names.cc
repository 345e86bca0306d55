#include "tir/text/names.h"

#include "core/suggest.h"

namespace meshloom::tir {

Names::Frame::~Frame() {
  for (; names_.order_.size() > size_; names_.order_.pop_back()) {
    names_.meanings_.erase(names_.order_.back());
  }
}

void Names::define(const Token& name, Meaning meaning) {
  if (name.text.ends_with('"')) {
    fail_at(name.location, "expected a name without quotes in a kernel, found {}", name);
  }
  if (!meanings_.emplace(name.text, std::move(meaning)).second) {
    fail_at(name.location, "expected a new name, found {}, which is already defined", name);
  }
  order_.push_back(name.text);
}

const Names::Meaning& Names::find(const Token& name) const {
  const auto found = meanings_.find(name.text);
  if (found != meanings_.end()) return found->second;
  fail_at(name.location, "expected {} in scope, found {}{}",
          name.kind == Token::Kind::Local ? "an iterator or a let" : "a buffer", name,
          suggestion(name.text, {order_.begin(), order_.end()}));
}

const Buffer& Names::buffer(const Token& name) const { return std::get<Buffer>(find(name)); }

std::optional<DType> Names::let_type(const Token& name) const {
  const auto* dtype = std::get_if<DType>(&find(name));
  return dtype != nullptr ? std::optional(*dtype) : std::nullopt;
}

void Names::check_index(const Token& name) const {
  if (name.kind != Token::Kind::Local) return;
  if (const DType dtype = let_type(name).value_or(DType::I64); dtype != DType::I64) {
    fail_at(name.location, "expected an i64 in an index, found {} of type {}", name,
            name_of(dtype));
  }
}

}  // namespace meshloom::tir
