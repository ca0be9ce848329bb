#include "core/hash.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <fmt/format.h>

namespace fmoe {

std::string digest(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

uint64_t derive_seed(uint64_t seed, std::string_view name) { return XXH64(name.data(), name.size(), seed); }

}  // namespace fmoe
