add_subdirectory(ascend)
add_subdirectory(checked)
add_subdirectory(host)
