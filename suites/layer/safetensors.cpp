#include "suites/layer/safetensors.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <fstream>
#include <system_error>

#include <fmt/format.h>

#include "core/json.hpp"

namespace fmoe {
namespace {

// A loader maps a shard whole, so this bounds what the checkpoint adds to its memory.
constexpr size_t kShardBytes = size_t{1} << 30;

const char* safetensors_name(DType dtype) {
  static const std::map<std::string, const char*> names = {{"int8", "I8"},
                                                           {"uint8", "U8"},
                                                           {"int32", "I32"},
                                                           {"int64", "I64"},
                                                           {"float16", "F16"},
                                                           {"bfloat16", "BF16"},
                                                           {"float32", "F32"},
                                                           {"float8_e4m3fn", "F8_E4M3"},
                                                           {"float8_e8m0fnu", "F8_E8M0"}};
  return names.at(name_of(dtype));
}

void write_at(const Descriptor& file, std::span<const std::byte> bytes, size_t offset) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0) throw std::system_error(errno, std::generic_category());
    bytes = bytes.subspan(written);
    offset += written;
  }
}

}  // namespace

void SafetensorsWriter::declare(const std::string& name, DType dtype, std::vector<int64_t> shape) {
  size_t bytes = bytes_of(dtype);
  for (const int64_t extent : shape) bytes *= extent;
  m_tensors.emplace(name, Tensor{dtype, std::move(shape), bytes});
  m_bytes += bytes;
}

void SafetensorsWriter::create(const fs::path& folder) {
  std::vector<std::vector<std::string>> shards(1);
  size_t filled = 0;
  for (const auto& [name, tensor] : m_tensors) {
    if (filled >= kShardBytes) {
      shards.emplace_back();
      filled = 0;
    }
    shards.back().push_back(name);
    filled += tensor.bytes;
  }
  Json index = {{"metadata", {{"total_size", m_bytes}}}};
  for (size_t shard = 0; shard < shards.size(); ++shard) {
    const std::string file = fmt::format("model-{:05}-of-{:05}.safetensors", shard + 1, shards.size());
    for (const std::string& name : shards[shard]) index["weight_map"][name] = file;
    create_shard(folder / file, shards[shard], false);
  }
  write_file(folder / "model.safetensors.index.json", dump_json(index));
}

void SafetensorsWriter::create_lasting(const fs::path& file) {
  std::vector<std::string> names;
  names.reserve(m_tensors.size());
  for (const auto& [name, tensor] : m_tensors) names.push_back(name);
  create_shard(file, names, true);
}

void SafetensorsWriter::create_shard(const fs::path& file, std::vector<std::string> names, bool lasts) {
  // The format allows no gaps, so the widest types come first to keep every tensor aligned.
  std::ranges::stable_sort(names, std::greater(),
                           [&](const std::string& name) { return bytes_of(m_tensors.at(name).dtype); });
  Json header = {{"__metadata__", {{"format", "pt"}}}};
  size_t end = 0;
  for (const std::string& name : names) {
    Tensor& tensor = m_tensors.at(name);
    tensor.shard = m_shards.size();
    tensor.offset = end;
    end += tensor.bytes;
    // With torch's names for the types, a reader needs no table of its own.
    if (lasts) header["__metadata__"][safetensors_name(tensor.dtype)] = name_of(tensor.dtype);
    header[name] = {{"dtype", safetensors_name(tensor.dtype)},
                    {"shape", tensor.shape},
                    {"data_offsets", {tensor.offset, end}}};
  }
  std::string text = dump_json(header);
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const uint64_t length = text.size();
  for (const std::string& name : names) m_tensors.at(name).offset += sizeof length + length;

  const Descriptor& shard =
      m_shards.emplace_back(open(file.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, lasts ? 0666 : 0600));
  if (!shard.is_open()) throw std::system_error(errno, std::generic_category());
  if (!lasts) {
    fs::remove(file);
    fs::create_symlink(fmt::format("/proc/{}/fd/{}", fs::read_symlink("/proc/self").string(), shard.get()),
                       file);
  }
  write_at(shard, std::as_bytes(std::span(&length, 1)), 0);
  write_at(shard, std::as_bytes(std::span(text)), sizeof length);
}

void SafetensorsWriter::write(const std::string& name, std::span<const std::byte> part, size_t index) const {
  const Tensor& tensor = m_tensors.at(name);
  if ((index + 1) * part.size() > tensor.bytes) throw std::logic_error("too many bytes for " + name);
  write_at(m_shards.at(tensor.shard), part, tensor.offset + index * part.size());
}

StoredTensor read_safetensor(const fs::path& folder, const std::string& name, int part, int parts) {
  const std::string shard = read_json(folder / "model.safetensors.index.json").at("weight_map").at(name);
  std::ifstream file;
  file.exceptions(std::ios::failbit | std::ios::badbit);
  file.open(folder / shard, std::ios::binary);
  uint64_t length = 0;
  file.read(reinterpret_cast<char*>(&length), sizeof length);
  std::string text(length, '\0');
  file.read(text.data(), std::ssize(text));
  const Json entry = parse_json(text, shard).at(name);
  const std::array<std::streamoff, 2> extent = entry.at("data_offsets");
  const std::streamoff bytes = (extent[1] - extent[0]) / parts;
  StoredTensor tensor{.content = Buffer(bytes)};
  for (const std::string_view type : names_of(DType{})) {
    if (entry.at("dtype") == safetensors_name(from_name<DType>(type))) tensor.dtype = from_name<DType>(type);
  }
  file.seekg(extent[0] + part * bytes, std::ios::cur).read(tensor.content.as<char>().data(), bytes);
  return tensor;
}

}  // namespace fmoe
