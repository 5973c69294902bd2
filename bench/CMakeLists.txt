# Each NAME.c here is a program that measures one thing.
file(GLOB programs CONFIGURE_DEPENDS *.c)
foreach(source ${programs})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE eyrie_runtime)
endforeach()
add_subdirectory(runtime)
