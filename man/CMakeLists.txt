# The man pages, made from the headers and from what the built command's --help says.
find_package(Python3 3.9 QUIET COMPONENTS Interpreter)
if(NOT Python3_FOUND OR CMAKE_CROSSCOMPILING)
  message(WARNING "This build has no man pages: making them needs Python 3.9 or later (python3), "
    "and a wireup command that runs here.")
  return()
endif()

set(headers ${PROJECT_SOURCE_DIR}/include/wireup/wireup.h)
foreach(name verbs fabric)
  if(TARGET wireup_${name})
    list(APPEND headers ${PROJECT_SOURCE_DIR}/include/wireup/${name}.h)
  endif()
endforeach()

set(scripts ${PROJECT_SOURCE_DIR}/scripts)
file(GLOB generator ${scripts}/man_*.py ${scripts}/read_*.py ${scripts}/roff.py)
set(pages ${PROJECT_BINARY_DIR}/share/man)
string(TIMESTAMP date %Y-%m-%d UTC) # follows SOURCE_DATE_EPOCH
add_custom_command(OUTPUT ${pages}/man7/wireup-settings.7
  DEPENDS ${generator} ${headers} summaries.txt wireup_command
    $<TARGET_NAME_IF_EXISTS:wireup_perftest>
  COMMAND Python3::Interpreter -B ${scripts}/man_pages.py --output ${pages}
    --summaries ${CMAKE_CURRENT_SOURCE_DIR}/summaries.txt --command $<TARGET_FILE:wireup_command>
    --version ${PROJECT_VERSION} --date ${date} ${headers}
  VERBATIM)
add_custom_target(wireup_man ALL DEPENDS ${pages}/man7/wireup-settings.7)
install(DIRECTORY ${pages}/ TYPE MAN)
