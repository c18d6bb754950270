# cmake -DPAGE=FOLDER -DOUTPUT=FILE.cc -P embed.cmake
# Replaces each "@include NAME" in page.html by that file, and cuts the page at "@data".
file(READ ${PAGE}/page.html page)
string(REGEX MATCHALL "@include [a-z_.]+" includes "${page}")
foreach(include ${includes})
  string(REPLACE "@include " "" name ${include})
  file(READ ${PAGE}/${name} text)
  string(REPLACE "${include}\n" "${text}" page "${page}")
endforeach()
string(REPLACE "@data" ")page\";\nconst std::string_view kPageAfterData = R\"page(" page "${page}")
file(WRITE ${OUTPUT} "#include \"frontend/html_report/page.h\"
namespace meshwright::html {
const std::string_view kPageBeforeData = R\"page(${page})page\";
}
")
