cmake_minimum_required(VERSION 3.20)
project(TAC LANGUAGES NONE)

find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)

set(TAC_MLIR_PACKAGE "" CACHE STRING "The MLIR bindings to use, such as mlir. By default, litert-converter's.")
set(TAC_PYTHON_INSTALL_DIR "python_packages/tac" CACHE PATH "Where to install the package, below the prefix.")

set(TAC_CREATE_ENVIRONMENT "${PROJECT_SOURCE_DIR}/tools/create_environment.py")
add_custom_command(
  OUTPUT installed.stamp
  COMMAND Python3::Interpreter "${TAC_CREATE_ENVIRONMENT}" venv --editable "${PROJECT_SOURCE_DIR}" lit filecheck
  COMMAND "${CMAKE_COMMAND}" -E touch installed.stamp
  DEPENDS pyproject.toml
  VERBATIM)

add_custom_target(check-tac
  COMMAND "${CMAKE_COMMAND}" -E env "TAC_MLIR_PACKAGE=${TAC_MLIR_PACKAGE}"
          venv/bin/python -c "from lit.main import main$<SEMICOLON> main()"
          -sv "-Doutput=${CMAKE_CURRENT_BINARY_DIR}/test" "${PROJECT_SOURCE_DIR}/test"
  DEPENDS installed.stamp
  USES_TERMINAL VERBATIM)

install(DIRECTORY python/tac/ DESTINATION "${TAC_PYTHON_INSTALL_DIR}/tac" PATTERN __pycache__ EXCLUDE)
install(DIRECTORY dialects DESTINATION "${TAC_PYTHON_INSTALL_DIR}/tac" PATTERN __pycache__ EXCLUDE)

# The commands run in an environment of their own, which has the dependencies that the interpreter lacks.
install(CODE "
  execute_process(
    COMMAND \"${Python3_EXECUTABLE}\" \"${TAC_CREATE_ENVIRONMENT}\" \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/libexec/tac\"
            \"${PROJECT_SOURCE_DIR}\"
    COMMAND_ERROR_IS_FATAL ANY)")
foreach(TAC_COMMAND IN ITEMS explain opt profile translate verify)
  file(CONFIGURE OUTPUT "bin/tac-${TAC_COMMAND}" @ONLY CONTENT [[#!/bin/sh
export TAC_MLIR_PACKAGE="${TAC_MLIR_PACKAGE:-@TAC_MLIR_PACKAGE@}"
prefix=$(dirname "$(readlink -f "$0")")/..
exec "$prefix/libexec/tac/bin/python" "$prefix/libexec/tac/bin/tac-@TAC_COMMAND@" "$@"
]])
  install(PROGRAMS "${CMAKE_CURRENT_BINARY_DIR}/bin/tac-${TAC_COMMAND}" DESTINATION bin)
endforeach()
