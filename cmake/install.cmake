# The library, its stable headers, and the package that `find_package(meshloom)` reads.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/meshloom)

install(TARGETS meshloom EXPORT meshloom INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/meshloom TYPE INCLUDE)
install(EXPORT meshloom NAMESPACE meshloom:: FILE meshloom-config.cmake
        DESTINATION ${package_folder})

write_basic_package_version_file(meshloom-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/meshloom-config-version.cmake DESTINATION ${package_folder})
