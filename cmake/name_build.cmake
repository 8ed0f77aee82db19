# Names a build after its release and a hash of the library's sources, and writes the files that carry
# that name. Run as a script, with VERSION, SOURCES and MAP.
foreach(source IN LISTS SOURCES)
  file(SHA256 ${source} hash)
  string(APPEND hashes ${hash})
endforeach()
string(SHA256 hash "${hashes}")
string(SUBSTRING ${hash} 0 12 hash)
set(build_name ${VERSION}_${hash})

file(WRITE build_name.c "const char build_name[] = \"${build_name}\";\n")
file(READ ${MAP} map)
string(CONFIGURE "${map}" map @ONLY)
file(WRITE wireup.map "${map}")
