eyrie_layer(eyrie_format eyrie_base)
