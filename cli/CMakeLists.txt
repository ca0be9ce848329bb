file(GLOB commands CONFIGURE_DEPENDS *.cpp)
list(FILTER commands EXCLUDE REGEX "/main.cpp$")
fmoe_layer(cli USES doctor reports SOURCES ${commands})
target_link_libraries(fmoe_cli PRIVATE CLI11::CLI11)
target_compile_options(fmoe_cli PRIVATE -O1)

add_executable(fmoe-doctor main.cpp)
target_link_libraries(fmoe-doctor PRIVATE fmoe_cli)
fmoe_link_standalone(fmoe-doctor)
