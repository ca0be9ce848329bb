#include "spec/models/gguf_header.hpp"

#include <bit>

#include <fmt/format.h>

#include "core/integers.hpp"
#include "core/text.hpp"
#include "spec/ggml_types.hpp"

namespace fmoe::models {
namespace {

constexpr uint64_t kLongestGgufName = 1024;
constexpr uint32_t kMostGgufDimensions = 4;
constexpr uint64_t kUsualGgufAlignment = 32;
// No count of weights or bytes below it can overflow when it is multiplied by a block's size.
constexpr uint64_t kMostGgufWeights = uint64_t{1} << 48;

// In the order of their numbers in a file.
enum class GgufValue : uint32_t { u8, i8, u16, i16, u32, i32, f32, flag, text, array, u64, i64, f64 };
constexpr std::array<uint64_t, 13> kLeastGgufValueBytes = {1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8};

class GgufParser {
 public:
  GgufParser(std::istream& file, uint64_t size) : m_file(file), m_size(size) {}

  GgufHeader read() {
    read_magic_and_version();
    const uint64_t tensors = count("tensors", kMostGgufTensors);
    const uint64_t keys = count("keys", kMostGgufKeys);
    for (uint64_t i = 0; i < keys; ++i) {
      const std::string key = name();
      if (m_header.values.contains(key)) fail("it has the key " + key + " twice");
      m_header.values[key] = value(value_type());
    }
    const uint64_t unit = alignment();
    for (uint64_t i = 0; i < tensors; ++i) read_tensor(unit);
    const uint64_t needed = ceil_div(m_position, unit) * unit + m_data_bytes;
    if (tensors > 0 && needed > m_size)
      fail(fmt::format("it is cut short: its tensors end at byte {}, and it has {}", needed, m_size));
    return std::move(m_header);
  }

 private:
  [[noreturn]] static void fail(const std::string& why) { throw BadGguf(one_line(why)); }

  // Before anything is read or allocated, so that a wrong length costs nothing.
  void advance(uint64_t bytes) {
    if (bytes > m_size - m_position)
      fail(fmt::format("it is cut short or garbled: at byte {} of {}, its header needs {} more", m_position,
                       m_size, bytes));
    m_position += bytes;
    if (m_position > kMostGgufHeaderBytes)
      fail(fmt::format("its header is longer than the limit of {} MiB", kMostGgufHeaderBytes >> 20));
  }

  void read_bytes(void* to, uint64_t bytes) {
    advance(bytes);
    if (!m_file.read(static_cast<char*>(to), static_cast<std::streamsize>(bytes)))
      fail(fmt::format("it could not be read as far as byte {}", m_position));
  }

  void skip(uint64_t bytes) {
    advance(bytes);
    m_file.ignore(static_cast<std::streamsize>(bytes));
  }

  template <typename T>
  T number() {
    T value{};
    read_bytes(&value, sizeof value);
    return value;
  }

  std::string text(uint64_t length) {
    std::string result(length, '\0');
    read_bytes(result.data(), length);
    return result;
  }

  uint64_t count(std::string_view what, uint64_t most) {
    const auto stated = number<uint64_t>();
    if (stated > most) fail(fmt::format("it states {} {}, and the limit is {}", stated, what, most));
    return stated;
  }

  std::string name() { return text(count("bytes for a name", kLongestGgufName)); }

  void read_magic_and_version() {
    const std::string magic = text(std::min<uint64_t>(m_size, 4));
    // A pointer's first line is "version https://git-lfs...".
    if (magic == "vers") fail("it is a Git LFS pointer, not the model; run git lfs pull");
    if (magic != "GGUF") fail(magic.empty() ? "it is empty" : "it does not start with GGUF");
    const auto version = number<uint32_t>();
    if (version == 2U << 24 || version == 3U << 24) fail("it is big-endian, and this host is not");
    if (version != 2 && version != 3) fail(fmt::format("it is of GGUF version {}, not 2 or 3", version));
  }

  GgufValue value_type() {
    const auto type = number<uint32_t>();
    if (type >= kLeastGgufValueBytes.size())
      fail(fmt::format("it is garbled: {} before byte {} is no type of value", type, m_position));
    return static_cast<GgufValue>(type);
  }

  void skip_array() {
    const GgufValue type = value_type();
    if (type == GgufValue::array) fail("it has an array of arrays, which ggml does not read");
    const uint64_t bytes = kLeastGgufValueBytes.at(static_cast<size_t>(type));
    const uint64_t length = count("items in an array", kMostGgufHeaderBytes / bytes);
    if (type != GgufValue::text) return skip(length * bytes);
    for (uint64_t i = 0; i < length; ++i) skip(number<uint64_t>());
  }

  Json value(GgufValue type) {
    switch (type) {
      case GgufValue::u8:
        return number<uint8_t>();
      case GgufValue::i8:
        return number<int8_t>();
      case GgufValue::u16:
        return number<uint16_t>();
      case GgufValue::i16:
        return number<int16_t>();
      case GgufValue::u32:
        return number<uint32_t>();
      case GgufValue::i32:
        return number<int32_t>();
      case GgufValue::u64:
        return number<uint64_t>();
      case GgufValue::i64:
        return number<int64_t>();
      case GgufValue::f32:
        return number<float>();
      case GgufValue::f64:
        return number<double>();
      case GgufValue::flag:
        return number<uint8_t>() != 0;
      case GgufValue::text: {
        const auto length = number<uint64_t>();
        if (length <= kLongestGgufName) return text(length);
        skip(length);
        break;
      }
      case GgufValue::array:
        skip_array();
    }
    return Json::array();
  }

  uint64_t alignment() const {
    const Json stated = m_header.values.value("general.alignment", Json(kUsualGgufAlignment));
    const uint64_t unit = stated.is_number_integer() ? stated.get<uint64_t>() : 0;
    if (!std::has_single_bit(unit) || unit > kMostGgufHeaderBytes)
      fail("its general.alignment must be a power of two, not " + dump_json(stated));
    return unit;
  }

  void read_tensor(uint64_t alignment) {
    const std::string tensor_name = name();
    const auto garbled = [&](const std::string& why) {
      fail("it is garbled: the tensor " + tensor_name + why);
    };
    const auto dimensions = number<uint32_t>();
    if (dimensions > kMostGgufDimensions) garbled(fmt::format(" has {} dimensions", dimensions));
    GgufTensor tensor;
    uint64_t weights = 1;
    for (uint32_t i = 0; i < dimensions; ++i) {
      const auto extent = number<uint64_t>();
      if (extent > kMostGgufWeights / std::max<uint64_t>(weights, 1)) garbled(" has too many weights");
      weights *= extent;
      tensor.shape.push_back(static_cast<int64_t>(extent));
    }
    const auto type_number = number<uint32_t>();
    const auto offset = number<uint64_t>();
    if (offset > kMostGgufWeights || offset % alignment != 0) garbled(fmt::format(" starts at {}", offset));
    const GgmlType* type = find_ggml_type(type_number);
    if (type != nullptr && (dimensions == 0 ? 1 : tensor.shape.front()) % type->block_weights != 0)
      garbled(fmt::format(" has rows that are no whole blocks of {}", type->name));
    // ggml takes only tensors that follow one another, in the header's order.
    const uint64_t expected = ceil_div(m_data_bytes, alignment) * alignment;
    if (m_knows_end ? offset != expected : offset < expected)
      garbled(fmt::format(" starts at {}, and the one before it ends at {}", offset, expected));
    m_knows_end = type != nullptr;
    // Of a type that is newer than this release, only the start is known.
    const uint64_t bytes = type != nullptr ? weights / type->block_weights * type->block_bytes : 0;
    m_data_bytes = offset + bytes;
    tensor.type = type != nullptr ? std::string(type->name) : fmt::format("type {}", type_number);
    while (!tensor.shape.empty() && tensor.shape.back() == 1) tensor.shape.pop_back();
    if (!m_header.tensors.emplace(tensor_name, std::move(tensor)).second) garbled(" is there twice");
  }

  std::istream& m_file;
  uint64_t m_size;
  uint64_t m_position = 0;
  uint64_t m_data_bytes = 0;
  bool m_knows_end = true;  // Of the last tensor so far.
  GgufHeader m_header;
};

}  // namespace

GgufHeader read_gguf_header(std::istream& file, uint64_t size) { return GgufParser(file, size).read(); }

}  // namespace fmoe::models
