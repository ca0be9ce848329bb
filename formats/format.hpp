#pragma once

// How expert weights are stored. docs/formats.md lists the formats.

#include <atomic>

#include "formats/descriptor.hpp"

namespace fmoe {

// A handle to a descriptor, which lives as long as the process.
class Format {
 public:
  // A name, whose descriptor is made at its first use. So a constant needs no code to run before `main`.
  struct Entry {
    const char* name;
    std::atomic<const FormatDescriptor*> descriptor;
  };

  constexpr Format() : Format(s_bf16) {}
  // Throws std::invalid_argument, saying what is wrong with the name.
  explicit Format(std::string_view name);

  const FormatDescriptor* operator->() const {
    const FormatDescriptor* known = m_entry->descriptor.load(std::memory_order_acquire);
    return known != nullptr ? known : look_up();
  }
  bool operator==(const Format& other) const { return operator->() == other.operator->(); }

  // FreeToken's layouts, which our own kernels read too.
  static const Format bf16, mxfp4, ds_fp4, q4_0, nvfp4, fp8_block;

 private:
  constexpr explicit Format(Entry& entry) : m_entry(&entry) {}
  const FormatDescriptor* look_up() const;

  static inline constinit Entry s_bf16{"bf16"}, s_mxfp4{"mxfp4"}, s_ds_fp4{"ds_fp4"}, s_q4_0{"q4_0"},
      s_nvfp4{"nvfp4"}, s_fp8_block{"fp8_block"};

  Entry* m_entry;
};

inline constexpr Format Format::bf16(s_bf16), Format::mxfp4(s_mxfp4), Format::ds_fp4(s_ds_fp4),
    Format::q4_0(s_q4_0), Format::nvfp4(s_nvfp4), Format::fp8_block(s_fp8_block);

inline std::string name_of(Format format) { return format->name; }

template <>
inline Format from_name<Format>(std::string_view name) {
  return Format(name);
}

template <typename JsonType>
void to_json(JsonType& json, Format format) {
  json = format->name;
}

template <typename JsonType>
void from_json(const JsonType& json, Format& format) {
  format = Format(json.template get<std::string>());
}

std::optional<Format> find_format(std::string_view name);

// H and I must be multiples of this, since each is the rows of one projection and the depth of another.
int size_multiple(Format format);

// Nothing when a projection of that size can be stored in the format.
std::optional<std::string> why_unfit(Format format, int64_t rows, int64_t depth);

// The layout of our kernels that can hold the same weights, if any. For one of those layouts, itself.
std::optional<Format> kernel_layout(Format format);

// One projection of one expert.
struct MatrixShape {
  Format format;
  bool fnuz;  // E4M3 weights are in the encoding of gfx942.
  int64_t rows;
  int64_t depth;

  // Zero for an array that the format does not have.
  int64_t bytes(ArrayRole role) const;
  int64_t data_bytes() const { return bytes(ArrayRole::codes); }
  int64_t scale_bytes() const { return bytes(ArrayRole::scales); }
  int64_t row_terms() const { return (bytes(ArrayRole::bias) + bytes(ArrayRole::row_scale)) / 2; }
  int64_t bytes() const;

  Matrix of_expert(const Matrix& all, int64_t expert) const;
};

}  // namespace fmoe
