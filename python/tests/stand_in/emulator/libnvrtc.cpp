// A stand-in for NVRTC. It has translate.py make a library for the host, and the "machine code" is that library's path.

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string>

namespace {

constexpr int SUCCESS = 0;
constexpr int COMPILATION_FAILED = 6;
constexpr int CAPABILITIES[] = {70, 75, 80, 86, 89, 90};

struct Program {
  std::string folder = std::string(KERNELS_FOLDER) + "/XXXXXX";

  std::string library() const { return folder + ".so"; }
};

}  // namespace

extern "C" {

int nvrtcVersion(int* major, int* minor) {
  *major = 12;
  *minor = 9;
  return SUCCESS;
}

int nvrtcGetNumSupportedArchs(int* count) {
  *count = std::size(CAPABILITIES);
  return SUCCESS;
}

int nvrtcGetSupportedArchs(int* capabilities) {
  std::copy(std::begin(CAPABILITIES), std::end(CAPABILITIES), capabilities);
  return SUCCESS;
}

int nvrtcCreateProgram(Program** program, char const* source, char const*, int count, char const** headers, char const** names) {
  *program = new Program;
  std::filesystem::path const folder = mkdtemp((*program)->folder.data());
  std::ofstream(folder / "layer.cu") << source;
  for (int at = 0; at < count; at++) std::ofstream(folder / names[at]) << headers[at];
  return SUCCESS;
}

// The first option names the architecture. The compiler's messages go to standard error.
int nvrtcCompileProgram(Program* program, int, char const** options) {
  std::string const library = program->library();
  char const* line[] = {PYTHON, "-S", TRANSLATOR, program->folder.c_str(), options[0], library.c_str(), nullptr};
  pid_t child;
  int status;
  if (posix_spawn(&child, PYTHON, nullptr, nullptr, const_cast<char**>(line), environ) != 0) return COMPILATION_FAILED;
  return waitpid(child, &status, 0) == child && status == 0 ? SUCCESS : COMPILATION_FAILED;
}

int nvrtcDestroyProgram(Program** program) {
  std::filesystem::remove_all((*program)->folder);
  delete *program;
  return SUCCESS;
}

int nvrtcGetProgramLogSize(Program*, size_t* size) {
  *size = 0;
  return SUCCESS;
}

int nvrtcGetCUBINSize(Program* program, size_t* size) {
  *size = program->library().size() + 1;
  return SUCCESS;
}

int nvrtcGetCUBIN(Program* program, char* image) {
  std::strcpy(image, program->library().c_str());
  return SUCCESS;
}

int nvrtcGetPTXSize(Program* program, size_t* size) { return nvrtcGetCUBINSize(program, size); }
int nvrtcGetPTX(Program* program, char* image) { return nvrtcGetCUBIN(program, image); }

}  // extern "C"
