#include "runtime/shared_library.hpp"

#include <dlfcn.h>

namespace fmoe {

SharedLibrary::SharedLibrary(std::string path)
    : m_path(std::move(path)), m_handle(dlopen(m_path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (m_handle == nullptr) throw DeviceError(dlerror());
}

void* SharedLibrary::address_of(const char* symbol) const { return dlsym(m_handle, symbol); }

}  // namespace fmoe
