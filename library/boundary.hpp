#pragma once

// What every C function does at its edge: it distrusts its arguments, and lets no exception out.

#include <cstring>
#include <stdexcept>
#include <string>
#include <string_view>

#include "core/text.hpp"
#include "library/fmoe.h"
#include "spec/shapes.hpp"

namespace fmoe::library {

struct Failure : std::runtime_error {
  Failure(fmoe_status status, const std::string& message) : std::runtime_error(message), status(status) {}
  fmoe_status status;
};

// Only in a handler. Keeps the exception's message for fmoe_last_error().
fmoe_status status_of_exception() noexcept;

template <typename Body>
fmoe_status guarded(Body body) noexcept {
  try {
    body();
    return FMOE_OK;
  } catch (...) {
    return status_of_exception();
  }
}

void require(bool holds, std::string_view message, fmoe_status otherwise = FMOE_INVALID_ARGUMENT);
// Below `least` is invalid. Above `most` is unsupported: the suites go no further.
void require_range(const char* name, int64_t value, int64_t least, int64_t most);

// An array of `count` elements must be there and aligned. An empty one may be anywhere.
void require_array(const char* name, const void* address, int64_t count, size_t alignment);
// One that `owner` does not take must be absent, since ignoring it would give another result than was meant.
void require_array_if(bool taken, std::string_view owner, const char* name, const void* address,
                      int64_t count, size_t alignment);

template <typename Value>
Value& output(Value* address) {
  if (address == nullptr) throw Failure(FMOE_INVALID_ARGUMENT, "the pointer for the result is NULL");
  return *address = Value{};
}

// Copies the caller's structure, which may be of any release's header, over a zeroed one of ours.
void copy_sized(void* ours, size_t our_size, const void* theirs, size_t first_release_size);

template <typename Structure>
Structure read_sized(const Structure* theirs, size_t first_release_size) {
  Structure ours{};
  copy_sized(&ours, sizeof ours, theirs, first_release_size);
  return ours;
}

// The size of a structure up to the end of `field`, a pointer.
#define FMOE_SIZE_THROUGH(Structure, field) (offsetof(Structure, field) + sizeof(void*))

template <typename Enum>
Enum named(const char* what, const char* name, Enum otherwise) {
  if (name == nullptr) return otherwise;
  constexpr auto kNames = names_of(Enum{});
  if (contains(kNames, name)) return from_name<Enum>(name);
  throw Failure(FMOE_INVALID_ARGUMENT, std::string(what) + " '" + name + "' is unknown; valid: " +
                                           join({kNames.begin(), kNames.end()}, ", "));
}

// As for --model.
constexpr int kMostExperts = 4096;
constexpr int kMostTopK = 32;
// Kernels count elements and threads in int.
constexpr int64_t kMostElements = INT32_MAX - (1 << 20);

}  // namespace fmoe::library
