#pragma once

#include <map>
#include <span>

#include "core/buffer.hpp"
#include "core/files.hpp"
#include "formats/dtype.hpp"

namespace fmoe {

// Writes a sharded safetensors checkpoint whose tensors come in any order, from any thread.
//
// Each shard is a file with no name, which the folder links to through /proc. So the gigabytes go when this
// process does, however it ends.
class SafetensorsWriter {
 public:
  void declare(const std::string& name, DType dtype, std::vector<int64_t> shape);
  size_t bytes() const { return m_bytes; }

  // After the last `declare`. These throw std::system_error.
  void create(const fs::path& folder);
  // In place of `create`: one ordinary file, which outlasts this process.
  void create_lasting(const fs::path& file);
  // Fills the `index`th of a tensor's equal parts, such as one expert of a stack.
  void write(const std::string& name, std::span<const std::byte> part, size_t index = 0) const;

 private:
  struct Tensor {
    DType dtype;
    std::vector<int64_t> shape;
    size_t bytes = 0;
    size_t shard = 0;
    size_t offset = 0;  // In its file.
  };

  void create_shard(const fs::path& file, std::vector<std::string> names, bool lasts);

  std::map<std::string, Tensor> m_tensors;
  std::vector<Descriptor> m_shards;
  size_t m_bytes = 0;
};

struct StoredTensor {
  DType dtype;
  Buffer content;
};

// One of a tensor's equal parts, from a checkpoint that the writer made. Throws std::runtime_error.
StoredTensor read_safetensor(const fs::path& folder, const std::string& name, int part = 0, int parts = 1);

}  // namespace fmoe
