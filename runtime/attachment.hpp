#pragma once

// A device of a process that is not ours: the context, the streams and the memory are the caller's.

#include <filesystem>
#include <functional>

#include "runtime/device.hpp"

namespace fmoe {

// The process runs another driver or runtime than the one that was checked.
class OtherRuntime : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

struct AttachRequest {
  std::string backend;
  int index = 0;
  // What was checked.
  std::string hip_library;
  std::string api_version;
};

class Attachment {
 public:
  virtual ~Attachment() = default;
  virtual Device& device() = 0;
  // Within run(), it stands for the caller's stream.
  virtual Stream& stream() = 0;
  // Makes the device current for `body`, and then restores the thread's own. One thread at a time.
  virtual void run(void* native_stream, const std::function<void()>& body) = 0;
  // The embedded or kept code that has this hash; null if there is none. It never compiles. Only within
  // run().
  virtual std::unique_ptr<Module> load(const Program& program, const std::string& hash,
                                       const std::filesystem::path& code_directory) = 0;
};

// In runtime/backend.cpp.
std::unique_ptr<Attachment> attach_device(const AttachRequest& request);

}  // namespace fmoe
