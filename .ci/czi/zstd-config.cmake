# Debian's own file also offers a static library, which cannot go into a Python module.
add_library(zstd::libzstd_shared INTERFACE IMPORTED GLOBAL)
target_link_libraries(zstd::libzstd_shared INTERFACE zstd)
