#include "board.h"

#include <chrono>
#include <fstream>
#include <sstream>
#include <thread>

namespace nccl_double {
namespace {

void pause(const std::atomic<bool>& aborted) {
  if (aborted) throw Aborted();
  std::this_thread::sleep_for(std::chrono::microseconds(200));
}

}  // namespace

void Board::post(const std::string& name, const std::string& text) const {
  const std::filesystem::path draft = folder / (name + ".draft");
  std::ofstream(draft, std::ios::binary) << text;
  std::filesystem::rename(draft, folder / name);
}

std::optional<std::string> Board::peek(const std::string& name) const {
  const std::ifstream file(folder / name, std::ios::binary);
  if (!file) return std::nullopt;
  std::ostringstream text;
  text << file.rdbuf();
  return std::move(text).str();
}

void Board::remove(const std::string& name) const { std::filesystem::remove(folder / name); }

std::string Board::await(const std::string& name, const std::atomic<bool>& aborted) const {
  while (true) {
    if (std::optional<std::string> text = peek(name)) return *std::move(text);
    pause(aborted);
  }
}

void Board::await_removal(const std::string& name, const std::atomic<bool>& aborted) const {
  while (std::filesystem::exists(folder / name)) pause(aborted);
}

}  // namespace nccl_double
