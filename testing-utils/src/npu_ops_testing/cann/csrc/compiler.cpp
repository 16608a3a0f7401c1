// libacl_rtc.so, the run-time compiler. _compiler.py does the work.
#include <dlfcn.h>

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "stand_in.h"

namespace stand_in {
namespace {

constexpr aclError kCompilationFailed = 176003, kInternalFailure = 576000;

struct Program {
  std::string source, name, log = {}, binary = {};
};

std::string Read(const std::string& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return content.str();
}

std::string ForShell(std::string_view word) {
  std::string quoted = " '";
  for (const char letter : word) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
}

// The library is a front for the bisheng package's compiler. CANN 8.5 makes that one global as it
// loads, and later calls it without looking whether it was found.
bool HasBisheng() { return Setting("MISSING", "") != std::string_view("bisheng"); }

__attribute__((constructor)) void LoadBisheng() {
  if (OlderThan(9, 0) && HasBisheng()) dlopen("libacl_rtc.so", RTLD_NOW | RTLD_GLOBAL);
}

bool Build(Program& program, const std::vector<const char*>& options) {
  std::string folder = std::filesystem::temp_directory_path() / "npu-ops-cann-XXXXXX";
  Require(mkdtemp(folder.data()), "no temporary folder");
  const std::string source = folder + "/" + program.name;
  std::ofstream(source) << program.source;
  std::string command =
      Setting("COMPILER", "false") + ForShell(source) + ForShell(folder + "/binary");
  for (const char* option : options) command += ForShell(option);
  const bool built = std::system((command + " 2>" + ForShell(folder + "/log")).c_str()) == 0;
  program.log = Read(folder + "/log");
  program.binary = Read(folder + "/binary");
  std::filesystem::remove_all(folder);
  return built;
}

}  // namespace

extern "C" {

void asrtcCreateProgram() {}

aclError aclrtcCreateProg(Program** program, const char* source, const char* name, int headers,
                          const char**, const char**) {
  return Call(__func__, [&] {
    if (OlderThan(9, 0) && !HasBisheng()) std::raise(SIGSEGV);
    Require(HasBisheng(), "the inner compiler did not load", kInternalFailure);
    Require(headers == 0, "in-memory headers are not modelled");
    *program = new Program{source, name};
  });
}

aclError aclrtcCompileProg(Program* program, int count, const char** options) {
  return Call(__func__, [&] {
    Require(Build(*program, {options, options + count}), "see the compile log", kCompilationFailed);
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
