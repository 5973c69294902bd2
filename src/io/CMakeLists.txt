find_library(JANSSON jansson REQUIRED)
eyrie_layer(eyrie_io eyrie_base ${JANSSON})
