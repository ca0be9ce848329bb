#include "probes/binary/decompress.hpp"

#define ZLIB_CONST
#include <lz4.h>
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <memory>

namespace fmoe {
namespace {

size_t unpack_zlib(std::string_view stored, std::string& room) {
  z_stream stream{.next_in = reinterpret_cast<const Bytef*>(stored.data()),
                  .avail_in = static_cast<uInt>(stored.size()),
                  .next_out = reinterpret_cast<Bytef*>(room.data()),
                  .avail_out = static_cast<uInt>(room.size())};
  if (inflateInit(&stream) != Z_OK) return 0;
  inflate(&stream, Z_SYNC_FLUSH);
  inflateEnd(&stream);
  return room.size() - stream.avail_out;
}

size_t unpack_zstd(std::string_view stored, std::string& room) {
  const std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
  ZSTD_inBuffer in{stored.data(), stored.size(), 0};
  ZSTD_outBuffer out{room.data(), room.size(), 0};
  if (context) ZSTD_decompressStream(context.get(), &out, &in);
  return out.pos;
}

size_t unpack_lz4(std::string_view stored, std::string& room) {
  const auto size = static_cast<int>(room.size());
  return std::max(0, LZ4_decompress_safe_partial(stored.data(), room.data(), static_cast<int>(stored.size()),
                                                 size, size));
}

}  // namespace

std::string decompress_start(Packing packing, std::string_view stored, size_t count) {
  std::string room(count, '\0');
  const auto unpack =
      packing == Packing::zlib ? unpack_zlib : (packing == Packing::zstd ? unpack_zstd : unpack_lz4);
  room.resize(unpack(stored, room));
  return room;
}

}  // namespace fmoe
