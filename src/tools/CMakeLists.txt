file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
add_library(eyrie_tools STATIC ${sources})
add_executable(eyrie main.c)
target_link_libraries(eyrie PRIVATE eyrie_tools)
target_link_libraries(eyrie_tools PUBLIC eyrie_compiler eyrie_io eyrie_runtime jansson ZLIB::ZLIB)
target_link_options(eyrie PRIVATE ${EYRIE_DROP_UNUSED_CODE})
if(WIN32)
  target_sources(eyrie PRIVATE windows/manifest.rc)
endif()
set_source_files_properties(profile/export.c PROPERTIES
  COMPILE_DEFINITIONS EY_TOOLS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}"
  OBJECT_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/profile/page.html)
