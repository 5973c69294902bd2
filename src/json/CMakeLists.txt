# `eyrie_json` is Jansson where that is installed. Where it is not, as in many a `pip install` from
# source, it is this folder's implementation of the few functions that Eyrie calls.
if(EYRIE_USE_JANSSON)
  find_path(JANSSON_HEADERS jansson.h)
  if(SKBUILD)
    # A wheel needs no shared library, and not every archive can be linked into an extension.
    find_library(JANSSON_LIBRARY libjansson.a)
    include(CheckCSourceCompiles)
    set(CMAKE_REQUIRED_LINK_OPTIONS -shared -fPIC)
    set(CMAKE_REQUIRED_LIBRARIES -Wl,--whole-archive ${JANSSON_LIBRARY} -Wl,--no-whole-archive)
    if(JANSSON_LIBRARY)
      check_c_source_compiles("int main(void) { return 0; }" JANSSON_IS_RELOCATABLE)
    endif()
  else()
    find_library(JANSSON_LIBRARY jansson)
  endif()
endif()

if(EYRIE_USE_JANSSON AND JANSSON_HEADERS AND JANSSON_LIBRARY
   AND (JANSSON_IS_RELOCATABLE OR NOT SKBUILD))
  add_library(eyrie_json INTERFACE)
  target_include_directories(eyrie_json SYSTEM INTERFACE ${JANSSON_HEADERS})
  target_link_libraries(eyrie_json INTERFACE ${JANSSON_LIBRARY})
  set(EYRIE_JANSSON ${JANSSON_LIBRARY} PARENT_SCOPE)
else()
  message(STATUS "Using Eyrie's own JSON code instead of Jansson")
  eyrie_layer(eyrie_json eyrie_base)
  target_include_directories(eyrie_json BEFORE PUBLIC .)
endif()
