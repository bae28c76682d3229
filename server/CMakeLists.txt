find_package(Crc32c CONFIG REQUIRED)

weft_component(server)
target_link_libraries(weft_server PUBLIC weft_common PRIVATE Crc32c::crc32c)
