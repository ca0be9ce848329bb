# Defines fmoe_fmt. Distributions ship no static fmt, and as headers alone it adds seconds to every unit. So one
# unit defines its functions and templates, and the others see only their declarations. Which templates those are
# changes between releases, so a release that has not been tried is used as headers alone.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND fmt_VERSION VERSION_GREATER_EQUAL 8 AND fmt_VERSION VERSION_LESS 11)
  set(source ${PROJECT_BINARY_DIR}/embedded_fmt.gen.cpp)
  file(CONFIGURE OUTPUT ${source} CONTENT [[
#include <fmt/format-inl.h>
namespace fmt::detail {
template auto dragonbox::to_decimal(float) noexcept -> dragonbox::decimal_fp<float>;
template auto dragonbox::to_decimal(double) noexcept -> dragonbox::decimal_fp<double>;
template auto thousands_sep_impl<char>(locale_ref) -> thousands_sep_result<char>;
template char decimal_point_impl<char>(locale_ref);
#if FMT_VERSION < 90000
template int format_float(double, int, float_specs, buffer<char>&);
template int format_float(long double, int, float_specs, buffer<char>&);
template int snprintf_float(double, int, float_specs, buffer<char>&);
template int snprintf_float(long double, int, float_specs, buffer<char>&);
#elif FMT_VERSION >= 100000
template void vformat_to(buffer<char>&, string_view, vformat_args<>::type, locale_ref);
#endif
}
]])
  add_library(fmoe_fmt STATIC ${source})
  set_target_properties(fmoe_fmt PROPERTIES UNITY_BUILD OFF)
  target_compile_options(fmoe_fmt PRIVATE -O1)
  target_include_directories(fmoe_fmt SYSTEM PUBLIC $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
else()
  add_library(fmoe_fmt INTERFACE)
  target_link_libraries(fmoe_fmt INTERFACE fmt::fmt-header-only)
endif()
