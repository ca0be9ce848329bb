#pragma once

// The header of one GGUF file: its settings, and its tensors' names, types and shapes.

#include <istream>
#include <map>
#include <vector>

#include "core/json.hpp"

namespace fmoe::models {

// A header past one of these is refused. docs/models.md states them.
constexpr uint64_t kMostGgufHeaderBytes = 128 << 20;
constexpr uint64_t kMostGgufKeys = 1 << 16;
constexpr uint64_t kMostGgufTensors = 1 << 16;

// The bytes are no whole GGUF file. The message is the reason alone.
class BadGguf : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct GgufTensor {
  std::string type;            // Such as "Q4_K", or "type 77" for one that we do not know.
  std::vector<int64_t> shape;  // Innermost first, with no ones at the end.
};

struct GgufHeader {
  Json values = Json::object();  // An array or a long text is passed over, and stands as an empty array.
  std::map<std::string, GgufTensor> tensors;
};

// `size` is the whole file's, and must reach the end of every tensor. Throws BadGguf.
GgufHeader read_gguf_header(std::istream& file, uint64_t size);

}  // namespace fmoe::models
