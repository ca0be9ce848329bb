#include "formats/format.hpp"

#include <map>
#include <mutex>
#include <numeric>

#include "formats/family.hpp"

namespace fmoe {
namespace {

struct KnownFormat {
  explicit KnownFormat(FormatDescriptor made) : descriptor(std::move(made)) {}

  FormatDescriptor descriptor;
  Format::Entry entry{descriptor.name.c_str(), &descriptor};
};

// One descriptor for each format, so that handles compare by its address.
Format::Entry& intern(std::string_view name) {
  static std::mutex mutex;
  // Never destroyed: other threads and static objects may hold handles at exit.
  static auto& known = *new std::map<std::string, KnownFormat, std::less<>>;
  const std::lock_guard lock(mutex);
  if (const auto found = known.find(name); found != known.end()) return found->second.entry;
  const FormatDescriptor descriptor = describe_format(name);
  return known.try_emplace(descriptor.name, descriptor).first->second.entry;
}

}  // namespace

const FormatArray* FormatDescriptor::find(ArrayRole role) const {
  const auto found = std::ranges::find(arrays, role, &FormatArray::role);
  return found == arrays.end() ? nullptr : &*found;
}

Format::Format(std::string_view name) : Format(intern(name)) {}

const FormatDescriptor* Format::look_up() const {
  return m_entry->descriptor = intern(m_entry->name).descriptor.load();
}

std::optional<Format> find_format(std::string_view name) {
  try {
    return Format(name);
  } catch (const std::invalid_argument&) {
    return std::nullopt;
  }
}

int size_multiple(Format format) { return std::lcm(format->size_unit.rows, format->size_unit.depth); }

std::optional<std::string> why_unfit(Format format, int64_t rows, int64_t depth) {
  const auto complaint = [&](const char* what, int unit, int64_t size) {
    return format->name + " needs a projection's " + what + " to be a multiple of " + std::to_string(unit) +
           ", not " + std::to_string(size);
  };
  const WeightBlock unit = format->size_unit;
  if (depth % unit.depth != 0) return complaint("inputs", unit.depth, depth);
  if (rows % unit.rows != 0) return complaint("outputs", unit.rows, rows);
  return std::nullopt;
}

std::optional<Format> kernel_layout(Format format) {
  return format->same_values_as.empty() ? std::nullopt : std::optional(Format(format->same_values_as));
}

int64_t MatrixShape::bytes(ArrayRole role) const {
  const FormatArray* array = format->find(role);
  return array == nullptr ? 0 : array->bytes(rows, depth);
}

int64_t MatrixShape::bytes() const {
  int64_t total = 0;
  for (const FormatArray& array : format->arrays) total += array.bytes(rows, depth);
  return total;
}

Matrix MatrixShape::of_expert(const Matrix& all, int64_t expert) const {
  Matrix matrix;
  for (const FormatArray& array : format->arrays) {
    if (const uint8_t* first = array_of(all, array.role))
      set_array(matrix, array.role, first + expert * array.bytes(rows, depth));
  }
  return matrix;
}

}  // namespace fmoe
