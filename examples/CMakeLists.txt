# Each FOLDER/NAME.c is a program that uses the public runtime interface alone.
file(GLOB programs CONFIGURE_DEPENDS */*.c)
list(FILTER programs EXCLUDE REGEX "/embedded\\.c$")  # it links a generated source instead
foreach(source ${programs})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE eyrie_runtime)
endforeach()
