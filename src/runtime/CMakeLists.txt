eyrie_layer(eyrie_runtime eyrie_interpreter eyrie_format Threads::Threads ${CMAKE_DL_LIBS})
