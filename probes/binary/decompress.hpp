#pragma once

#include <string>
#include <string_view>

namespace fmoe {

enum class Packing { zlib, zstd, lz4 };

// At most `count` bytes from the start: as many as come out before the input ends or proves damaged.
std::string decompress_start(Packing packing, std::string_view stored, size_t count);

}  // namespace fmoe
