# The bridge to MPI lies beside the library, which opens it only under a launcher.
if(MESHLOOM_MPI)
  find_package(MPI QUIET COMPONENTS C)
endif()
if(NOT MESHLOOM_MPI OR NOT MPI_C_FOUND)
  message(STATUS "Building without MPI")
  return()
endif()

add_library(meshloom_mpi MODULE src/runtime/comm/mpi_bridge.c)
meshloom_warnings(meshloom_mpi)
target_link_libraries(meshloom_mpi PRIVATE MPI::MPI_C)
set_target_properties(meshloom_mpi PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
add_dependencies(meshloom meshloom_mpi)

include(GNUInstallDirs)
install(TARGETS meshloom_mpi DESTINATION ${CMAKE_INSTALL_LIBDIR})
