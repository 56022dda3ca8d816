# Run as a script: writes OUTPUT, a C file that defines build_name from VERSION and the files listed in SOURCES.
file(READ ${SOURCES} sources)
foreach(source ${sources})
  file(SHA256 ${source} digest)
  string(APPEND digests ${digest})
endforeach()
string(SHA256 digest "${digests}")
string(SUBSTRING ${digest} 0 12 digest)
file(WRITE ${OUTPUT} "#include \"common/build.h\"\n\nconst char build_name[] = \"${VERSION}+${digest}\";\n")
