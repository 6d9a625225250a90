# cmake -DSOURCES=FOLDER -DOUTPUT=FILE -P wire_version.cmake
#
# Writes the definition of wire_version(): a digest of every C++ and CUDA file below SOURCES. Ranks
# must agree on far more than a few structs: on plans, on the costs that pick them, and on what the
# adapter exchanges. So no list of relevant files is kept, and nobody has a number to raise.
cmake_minimum_required(VERSION 3.26)

file(GLOB_RECURSE files RELATIVE ${SOURCES}
  ${SOURCES}/*.h ${SOURCES}/*.cc ${SOURCES}/*.cuh ${SOURCES}/*.cu)
list(FILTER files EXCLUDE REGEX "(^|/)[.]")  # Editors and archivers leave hidden copies.
if(NOT files)
  message(FATAL_ERROR "There are no sources in ${SOURCES}")
endif()

set(digest "")
foreach(file IN LISTS files)
  file(READ ${SOURCES}/${file} text)  # This also turns CRLF into LF.
  string(SHA256 digest "${digest} ${file} ${text}")
endforeach()

# The leading 1 keeps clear of the versions 1 to 7, which were counted, and the sum fits an int.
string(SUBSTRING ${digest} 0 7 digits)
math(EXPR version "0x1${digits}")
file(CONFIGURE OUTPUT ${OUTPUT} CONTENT [[
#include "base/wire_version.h"
int mycoll::wire_version() { return ${version}; }
]])
