// The run-time compiler. _compiler.py does the work.
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <sstream>

#include "stand_in.h"

namespace stand_in {
namespace {

constexpr aclError kInvalidOption = 176002, kCompilationFailed = 176003;

struct Program {
  std::string source, name, log = {}, binary = {};
};

std::string Read(const std::string& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return content.str();
}

bool Build(Program& program) {
  std::string folder = std::filesystem::temp_directory_path() / "npu-ops-cann-XXXXXX";
  Require(mkdtemp(folder.data()), "no temporary folder");
  const std::string source = folder + "/" + program.name;
  std::ofstream(source) << program.source;
  std::ostringstream command;
  command << Setting("COMPILER", "false") << ' ' << std::quoted(source) << ' '
          << std::quoted(folder + "/binary") << " 2>" << std::quoted(folder + "/log");
  const bool built = std::system(command.str().c_str()) == 0;
  program.log = Read(folder + "/log");
  program.binary = Read(folder + "/binary");
  std::filesystem::remove_all(folder);
  return built;
}

}  // namespace

extern "C" {

aclError aclrtcCreateProg(Program** program, const char* source, const char* name, int headers,
                          const char**, const char**) {
  return Call(__func__, [&] {
    Require(headers == 0, "in-memory headers are not modelled");
    *program = new Program{source, name};
  });
}

aclError aclrtcCompileProg(Program* program, int count, const char** options) {
  return Call(__func__, [&] {
    Require(count == 1 && options[0] == std::string("--npu-arch=dav-2201"),
            "the only option modelled is --npu-arch=dav-2201", kInvalidOption);
    Require(Build(*program), "see the compile log", kCompilationFailed);
  });
}

aclError aclrtcGetCompileLogSize(Program* program, size_t* size) {
  return Call(__func__, [&] { *size = program->log.size() + 1; });
}

aclError aclrtcGetCompileLog(Program* program, char* log) {
  return Call(__func__, [&] { std::strcpy(log, program->log.c_str()); });
}

aclError aclrtcGetBinDataSize(Program* program, size_t* size) {
  return Call(__func__, [&] { *size = program->binary.size(); });
}

aclError aclrtcGetBinData(Program* program, char* binary) {
  return Call(__func__, [&] { program->binary.copy(binary, program->binary.size()); });
}

aclError aclrtcDestroyProg(Program** program) {
  return Call(__func__, [&] { delete *program; });
}

}  // extern "C"
}  // namespace stand_in
