weft_component(server)
target_link_libraries(weft_server PUBLIC weft_common)
