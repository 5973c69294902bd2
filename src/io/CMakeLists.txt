eyrie_layer(eyrie_io eyrie_base jansson ZLIB::ZLIB)
