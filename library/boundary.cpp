#include "library/boundary.hpp"

#include <fmt/format.h>

#include "core/error.hpp"
#include "runtime/attachment.hpp"
#include "spec/report.hpp"

namespace fmoe::library {
namespace {

std::string& last_error() {
  thread_local std::string message;
  return message;
}

fmoe_status remember(fmoe_status status, const std::string& message) {
  last_error() = one_line(message);
  return status;
}

}  // namespace

fmoe_status status_of_exception() noexcept {
  try {
    throw;
  } catch (const Failure& failure) {
    return remember(failure.status, failure.what());
  } catch (const UsageError& error) {
    return remember(FMOE_INVALID_ARGUMENT, error.what());
  } catch (const OtherRuntime& error) {
    return remember(FMOE_STALE_RECORD, error.what() + std::string("; run fmoe-doctor"));
  } catch (const DeviceError& error) {
    return remember(FMOE_DEVICE_ERROR, error.what());
  } catch (const std::exception& error) {
    return remember(FMOE_INTERNAL_ERROR, error.what());
  } catch (...) {
    return remember(FMOE_INTERNAL_ERROR, "a foreign exception");
  }
}

void require(bool holds, std::string_view message, fmoe_status otherwise) {
  if (!holds) throw Failure(otherwise, std::string(message));
}

void require_range(const char* name, int64_t value, int64_t least, int64_t most) {
  if (value >= least && value <= most) return;
  throw Failure(value < least ? FMOE_INVALID_ARGUMENT : FMOE_UNSUPPORTED,
                fmt::format("{} must be from {} to {}, not {}", name, least, most, value));
}

void require_array(const char* name, const void* address, int64_t count, size_t alignment) {
  if (count == 0) return;
  if (address == nullptr) throw Failure(FMOE_INVALID_ARGUMENT, fmt::format("{} is missing", name));
  if (reinterpret_cast<uintptr_t>(address) % alignment != 0)
    throw Failure(FMOE_INVALID_ARGUMENT, fmt::format("{} is not aligned to {} bytes", name, alignment));
}

void require_array_if(bool taken, std::string_view owner, const char* name, const void* address,
                      int64_t count, size_t alignment) {
  if (taken) return require_array(name, address, count, alignment);
  if (address != nullptr) throw Failure(FMOE_INVALID_ARGUMENT, fmt::format("{} takes no {}", owner, name));
}

void copy_sized(void* ours, size_t our_size, const void* theirs, size_t first_release_size) {
  constexpr size_t kLargestStructure = 4096;
  if (theirs == nullptr) throw Failure(FMOE_INVALID_ARGUMENT, "the arguments are NULL");
  const size_t size = *static_cast<const size_t*>(theirs);
  require(size >= first_release_size && size <= kLargestStructure,
          "set the structure's `size` to its sizeof");
  const size_t shared = std::min(size, our_size);
  std::memcpy(ours, theirs, shared);
  const std::string_view unknown(static_cast<const char*>(theirs) + shared, size - shared);
  require(unknown.find_first_not_of('\0') == std::string_view::npos,
          "the structure sets a field that only a later libfmoe has", FMOE_UNSUPPORTED);
}

}  // namespace fmoe::library

const char* fmoe_version() {
  static const std::string version = fmoe::tool_version();
  return version.c_str();
}

const char* fmoe_last_error() { return fmoe::library::last_error().c_str(); }
