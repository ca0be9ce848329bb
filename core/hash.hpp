#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace fmoe {

// 32 hex digits of XXH3-128. It detects change and damage; it is no defence against forgery.
std::string digest(std::string_view bytes);

uint64_t derive_seed(uint64_t seed, std::string_view name);

}  // namespace fmoe
