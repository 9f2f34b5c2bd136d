// A stand-in for NVIDIA's driver, so that the code around the kernels is tested without a GPU.
//
// Device memory is host memory, and copies really copy. Kernels compute nothing, unless this is built with EMULATES. As
// in the real driver, an object belongs to the context that made it, and a destroyed context's handle is used again.
//
// To add a function that only needs counting, write one NO_OP, CREATES or DESTROYS line at the end of this file.
// Otherwise begin its body with CALL() or CALL_IN_CONTEXT(). __init__.py has the settings and the counters.

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include "emulator/driver.h"

namespace {

using Status = int;
using Handle = uintptr_t;
using Work = std::function<void()>;

#ifdef EMULATES
constexpr bool EMULATES_KERNELS = true;
#else
constexpr bool EMULATES_KERNELS = false;
#endif

constexpr Status SUCCESS = 0;
constexpr Status INVALID_VALUE = 1;
constexpr Status OUT_OF_MEMORY = 2;
constexpr Status NOT_INITIALIZED = 3;
constexpr Status NO_DEVICE = 100;
constexpr Status INVALID_DEVICE = 101;
constexpr Status INVALID_IMAGE = 200;
constexpr Status INVALID_CONTEXT = 201;
constexpr Status INVALID_HANDLE = 400;
constexpr Status CONTEXT_IS_DESTROYED = 709;
constexpr Status STREAM_CAPTURE_UNSUPPORTED = 900;

// Handles up to this one name the default streams, which every context has.
constexpr Handle PER_THREAD_STREAM = 2;
constexpr size_t ALIGNMENT = 256;

struct Context {
  int gpu = 0;
  bool primary = false;
  bool alive = false;
  uint64_t id = 0;
  int retains = 0;
  std::set<int> peers;
};

struct Object {
  std::string kind;
  Handle context = 0;
  size_t bytes = 0;
  // Of a graph: the work of each node. Nodes are added in an order in which they can run.
  std::map<Handle, Work> nodes;
  // Of a module.
  void* library = nullptr;
};

struct Function {
  Handle module;
  emulator::Kernel const* kernel;
};

std::vector<std::string> setting(char const* name, char const* otherwise) {
  char const* text = std::getenv(name);
  std::istringstream stream(text ? text : otherwise);
  std::vector<std::string> words;
  for (std::string word; stream >> word;) words.push_back(word);
  return words;
}

struct Driver {
  std::mutex mutex;
  int version = std::stoi(setting("STAND_IN_VERSION", "13000").at(0));
  std::vector<int> capabilities;
  bool initialized = false;
  // A context's handle is its position plus one. The primary contexts come first.
  std::vector<Context> contexts;
  uint64_t last_context_id = 0;
  // Memory is filed under its address.
  std::map<Handle, Object> objects;
  std::map<Handle, Function> functions;
  Handle last_handle = 1000;
  // By stream, the graph that it is capturing.
  std::map<Handle, Handle> capturing;
  std::map<std::string, Status> injected;
  std::map<std::string, long> calls;
  long misuses = 0;

  Driver() {
    for (auto const& capability : setting("STAND_IN_GPUS", "90")) {
      contexts.emplace_back();
      contexts.back().gpu = capabilities.size();
      contexts.back().primary = true;
      capabilities.push_back(std::stoi(capability));
    }
    for (auto const& failure : setting("STAND_IN_FAIL", "")) {
      size_t equals = failure.find('=');
      injected[failure.substr(0, equals)] = std::stoi(failure.substr(equals + 1));
    }
  }
};

// It is never destroyed, since a program may call the driver while it exits.
Driver& driver = *new Driver;
thread_local std::vector<Handle> context_stack;

Handle current() { return context_stack.empty() ? 0 : context_stack.back(); }
Context& context(Handle handle) { return driver.contexts.at(handle - 1); }
Handle primary_of(int gpu) { return gpu + 1; }

// Notes a call that no correct program makes. Destructors ignore errors, so tests ask for the count.
Status misuse(Status status, char const* function) {
  driver.misuses++;
  std::fprintf(stderr, "stand-in driver: %s was misused (error %d)\n", function, status);
  return status;
}

Status count_call(char const* function) {
  driver.calls[function]++;
  auto failure = driver.injected.find(function);
  return failure == driver.injected.end() ? SUCCESS : failure->second;
}

Status check_context(char const* function) {
  if (!current()) return misuse(INVALID_CONTEXT, function);
  return context(current()).alive ? SUCCESS : misuse(CONTEXT_IS_DESTROYED, function);
}

Status check_object(Handle handle, std::string const& kind, char const* function) {
  if (kind == "stream" && handle <= PER_THREAD_STREAM) return SUCCESS;
  auto found = driver.objects.find(handle);
  bool is_ours = found != driver.objects.end() && found->second.kind == kind && found->second.context == current();
  return is_ours ? SUCCESS : misuse(INVALID_HANDLE, function);
}

Status create(Handle* handle, char const* kind) {
  *handle = ++driver.last_handle;
  driver.objects[*handle] = {kind, current()};
  return SUCCESS;
}

Status allocate(Handle* address, size_t bytes, char const* kind) {
  void* memory = nullptr;
  if (posix_memalign(&memory, ALIGNMENT, bytes) != 0) return OUT_OF_MEMORY;
  // To a kernel that runs, what nothing has written is NaN.
  *address = Handle(std::memset(memory, EMULATES_KERNELS ? 0xff : 0, bytes));
  driver.objects[*address] = {kind, current(), bytes};
  return SUCCESS;
}

Status destroy(Handle handle) {
  if (driver.objects.at(handle).bytes > 0) std::free((void*)handle);
  driver.objects.erase(handle);
  return SUCCESS;
}

// The allocation that holds this whole range, if any does.
Object const* allocation_at(Handle address, size_t bytes) {
  auto found = driver.objects.upper_bound(address);
  if (found == driver.objects.begin()) return nullptr;
  --found;
  return address + bytes <= found->first + found->second.bytes ? &found->second : nullptr;
}

Handle add_node(Handle graph, Work work) {
  driver.objects.at(graph).nodes[++driver.last_handle] = work;
  return driver.last_handle;
}

// Does the work, unless the stream is capturing it.
Status submit(Handle stream, Work work) {
  if (driver.capturing.count(stream)) add_node(driver.capturing[stream], work);
  else work();
  return SUCCESS;
}

Work bind_kernel(Handle function, emulator::Grid const& grid, void** arguments) {
#ifdef EMULATES
  return emulator::bind(driver.functions.at(function).kernel, grid, arguments[0]);
#else
  return [] {};
#endif
}

void start_context(Handle handle) {
  context(handle).alive = true;
  context(handle).id = ++driver.last_context_id;
}

Status end_context(Handle handle) {
  context(handle).alive = false;
  context(handle).peers.clear();
  for (auto const& [object_handle, object] : std::map(driver.objects)) {
    if (object.context == handle) destroy(object_handle);
  }
  return SUCCESS;
}

char const* error_name(Status status) {
  static std::map<Status, char const*> const names = {
      {INVALID_VALUE, "CUDA_ERROR_INVALID_VALUE"},     {OUT_OF_MEMORY, "CUDA_ERROR_OUT_OF_MEMORY"},
      {INVALID_CONTEXT, "CUDA_ERROR_INVALID_CONTEXT"}, {INVALID_HANDLE, "CUDA_ERROR_INVALID_HANDLE"},
      {700, "CUDA_ERROR_ILLEGAL_ADDRESS"},             {803, "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"},
  };
  auto found = names.find(status);
  return found == names.end() ? nullptr : found->second;
}

}  // namespace

#define TRY(expression) \
  if (Status status = (expression)) return status
#define CALL()                        \
  std::lock_guard lock(driver.mutex); \
  TRY(count_call(__func__))
#define CALL_IN_CONTEXT() \
  CALL();                 \
  TRY(check_context(__func__))
#define USE(handle, kind) TRY(check_object(handle, kind, __func__))
#define USE_FUNCTION(handle) USE(driver.functions[handle].module, "module")
#define USE_MEMORY(address, bytes) \
  if (!allocation_at(address, bytes)) return misuse(INVALID_VALUE, __func__)

extern "C" {

// What tests ask of the stand-in.

long stand_in_calls(char const* function) {
  std::lock_guard lock(driver.mutex);
  return driver.calls[function];
}

long stand_in_live(char const* kind) {
  std::lock_guard lock(driver.mutex);
  long count = 0;
  for (auto const& [handle, object] : driver.objects) count += object.kind == kind;
  return count;
}

long stand_in_live_bytes() {
  std::lock_guard lock(driver.mutex);
  long bytes = 0;
  for (auto const& [handle, object] : driver.objects) bytes += object.kind == "memory" ? object.bytes : 0;
  return bytes;
}

long stand_in_misuses() {
  std::lock_guard lock(driver.mutex);
  return driver.misuses;
}

void stand_in_fail(char const* function, Status status) {
  std::lock_guard lock(driver.mutex);
  driver.injected[function] = status;
}

// The driver and its GPUs.

Status cuInit(unsigned) {
  CALL();
  driver.initialized = !driver.capabilities.empty();
  return driver.initialized ? SUCCESS : NO_DEVICE;
}

Status cuDriverGetVersion(int* version) {
  CALL();
  *version = driver.version;
  return SUCCESS;
}

Status cuGetErrorName(Status status, char const** text) {
  *text = error_name(status);
  return *text ? SUCCESS : INVALID_VALUE;
}

Status cuGetErrorString(Status status, char const** text) { return cuGetErrorName(status, text); }

// NVRTC asks for the driver's private interfaces, to use its cache, and does without if they are refused.
Status cuGetExportTable(void const** table, void const*) {
  *table = nullptr;
  return INVALID_VALUE;
}

Status cuDeviceGetCount(int* count) {
  CALL();
  *count = driver.capabilities.size();
  return driver.initialized ? SUCCESS : NOT_INITIALIZED;
}

Status cuDeviceGet(int* gpu, int ordinal) {
  CALL();
  *gpu = ordinal;
  return size_t(ordinal) < driver.capabilities.size() ? SUCCESS : INVALID_DEVICE;
}

Status cuDeviceGetName(char* name, int length, int gpu) {
  CALL();
  std::snprintf(name, length, "Stand-in GPU %d", gpu);
  return SUCCESS;
}

Status cuDeviceTotalMem_v2(size_t* bytes, int) {
  CALL();
  *bytes = size_t(16) << 30;
  return SUCCESS;
}

Status cuDeviceGetAttribute(int* value, int attribute, int gpu) {
  enum { CLOCK_KHZ = 13, MULTIPROCESSORS = 16, MEMORY_CLOCK_KHZ = 36, BUS_BITS = 37, MAJOR = 75, MINOR = 76 };
  CALL();
  int capability = driver.capabilities.at(gpu);
  std::map<int, int> values = {{CLOCK_KHZ, 1'000'000}, {MULTIPROCESSORS, 40},    {MEMORY_CLOCK_KHZ, 1'000'000},
                               {BUS_BITS, 256},        {MAJOR, capability / 10}, {MINOR, capability % 10}};
  *value = values[attribute];
  return SUCCESS;
}

// Contexts.

Status cuDevicePrimaryCtxRetain(Handle* handle, int gpu) {
  CALL();
  *handle = primary_of(gpu);
  context(*handle).retains++;
  if (!context(*handle).alive) start_context(*handle);
  return SUCCESS;
}

Status cuDevicePrimaryCtxRelease_v2(int gpu) {
  CALL();
  int& retains = context(primary_of(gpu)).retains;
  if (retains == 0) return misuse(INVALID_CONTEXT, __func__);
  return --retains == 0 ? end_context(primary_of(gpu)) : SUCCESS;
}

Status cuDevicePrimaryCtxReset_v2(int gpu) {
  CALL();
  return end_context(primary_of(gpu));
}

Status cuDevicePrimaryCtxGetState(int gpu, unsigned* flags, int* active) {
  CALL();
  *flags = 0;
  *active = context(primary_of(gpu)).alive;
  return SUCCESS;
}

Status cuCtxCreate_v2(Handle* handle, unsigned, int gpu) {
  CALL();
  *handle = 1;
  while (*handle <= driver.contexts.size() && (context(*handle).primary || context(*handle).alive)) ++*handle;
  if (*handle > driver.contexts.size()) driver.contexts.emplace_back();
  context(*handle).gpu = gpu;
  start_context(*handle);
  context_stack.push_back(*handle);
  return SUCCESS;
}

Status cuCtxDestroy_v2(Handle handle) {
  CALL();
  if (current() == handle) context_stack.pop_back();
  return end_context(handle);
}

Status cuCtxGetCurrent(Handle* handle) {
  CALL();
  *handle = current();
  return driver.initialized ? SUCCESS : NOT_INITIALIZED;
}

Status cuCtxSetCurrent(Handle handle) {
  CALL();
  if (!context_stack.empty()) context_stack.pop_back();
  if (handle) context_stack.push_back(handle);
  return SUCCESS;
}

Status cuCtxPushCurrent_v2(Handle handle) {
  CALL();
  if (!context(handle).alive) return misuse(CONTEXT_IS_DESTROYED, __func__);
  context_stack.push_back(handle);
  return SUCCESS;
}

Status cuCtxPopCurrent_v2(Handle* handle) {
  CALL();
  if (context_stack.empty()) return misuse(INVALID_CONTEXT, __func__);
  if (handle) *handle = current();
  context_stack.pop_back();
  return SUCCESS;
}

Status cuCtxGetDevice(int* gpu) {
  CALL();
  if (!current()) return INVALID_CONTEXT;
  *gpu = context(current()).gpu;
  return SUCCESS;
}

Status cuCtxGetId(Handle handle, uint64_t* id) {
  CALL();
  *id = context(handle).id;
  return context(handle).alive ? SUCCESS : CONTEXT_IS_DESTROYED;
}

Status cuCtxEnablePeerAccess(Handle peer, unsigned) {
  CALL_IN_CONTEXT();
  context(current()).peers.insert(context(peer).gpu);
  return SUCCESS;
}

// Memory.

Status cuMemAlloc_v2(Handle* address, size_t bytes) {
  CALL_IN_CONTEXT();
  return bytes > 0 ? allocate(address, bytes, "memory") : misuse(INVALID_VALUE, __func__);
}

Status cuMemAllocManaged(Handle* address, size_t bytes, unsigned) {
  CALL_IN_CONTEXT();
  return allocate(address, bytes, "managed memory");
}

Status cuMemHostAlloc(Handle* address, size_t bytes, unsigned) {
  CALL_IN_CONTEXT();
  return allocate(address, bytes, "pinned memory");
}

Status cuPointerGetAttribute(void* value, int attribute, Handle address) {
  enum { MEMORY_TYPE = 2, DEVICE_POINTER = 3, DEVICE_ORDINAL = 9 };
  enum { HOST_MEMORY = 1, DEVICE_MEMORY = 2 };
  CALL_IN_CONTEXT();
  Object const* memory = allocation_at(address, 1);
  if (!memory) return INVALID_VALUE;
  int gpu = context(memory->context).gpu;
  Context const& here = context(current());
  switch (attribute) {
    case MEMORY_TYPE:
      *(unsigned*)value = memory->kind == "pinned memory" ? HOST_MEMORY : DEVICE_MEMORY;
      return SUCCESS;
    case DEVICE_ORDINAL:
      *(int*)value = gpu;
      return SUCCESS;
    case DEVICE_POINTER:
      *(Handle*)value = address;
      return memory->kind != "memory" || gpu == here.gpu || here.peers.count(gpu) ? SUCCESS : INVALID_VALUE;
    default:
      return misuse(INVALID_VALUE, __func__);
  }
}

Status cuMemcpyHtoDAsync_v2(Handle to, void const* from, size_t bytes, Handle stream) {
  CALL_IN_CONTEXT();
  USE(stream, "stream");
  USE_MEMORY(to, bytes);
  return submit(stream, [=] { std::memcpy((void*)to, from, bytes); });
}

Status cuMemcpyDtoHAsync_v2(void* to, Handle from, size_t bytes, Handle stream) {
  CALL_IN_CONTEXT();
  USE(stream, "stream");
  USE_MEMORY(from, bytes);
  return submit(stream, [=] { std::memcpy(to, (void*)from, bytes); });
}

Status cuMemcpyDtoDAsync_v2(Handle to, Handle from, size_t bytes, Handle stream) {
  CALL_IN_CONTEXT();
  USE(stream, "stream");
  USE_MEMORY(to, bytes);
  USE_MEMORY(from, bytes);
  return submit(stream, [=] { std::memmove((void*)to, (void*)from, bytes); });
}

Status cuMemsetD8Async(Handle to, unsigned char value, size_t bytes, Handle stream) {
  CALL_IN_CONTEXT();
  USE(stream, "stream");
  if (bytes > 0) USE_MEMORY(to, bytes);
  return submit(stream, [=] { std::memset((void*)to, value, bytes); });
}

// Streams and events. All work has ended when its call returns.

Status cuStreamSynchronize(Handle stream) {
  CALL_IN_CONTEXT();
  USE(stream, "stream");
  return driver.capturing.count(stream) ? misuse(STREAM_CAPTURE_UNSUPPORTED, __func__) : SUCCESS;
}

Status cuStreamBeginCapture_v2(Handle stream, int) {
  CALL_IN_CONTEXT();
  USE(stream, "stream");
  return create(&driver.capturing[stream], "graph");
}

Status cuStreamBeginCaptureToGraph(Handle stream, Handle graph) {
  CALL_IN_CONTEXT();
  USE(stream, "stream");
  USE(graph, "graph");
  driver.capturing[stream] = graph;
  return SUCCESS;
}

Status cuStreamGetCaptureInfo_v2(Handle stream, int* status, void*, Handle* graph, void*, size_t* dependencies) {
  CALL_IN_CONTEXT();
  USE(stream, "stream");
  *status = driver.capturing.count(stream);
  *graph = *status ? driver.capturing[stream] : 0;
  *dependencies = 0;
  return SUCCESS;
}

Status cuStreamEndCapture(Handle stream, Handle* graph) {
  CALL_IN_CONTEXT();
  if (!driver.capturing.count(stream)) return misuse(INVALID_VALUE, __func__);
  *graph = driver.capturing.extract(stream).mapped();
  return SUCCESS;
}

Status cuStreamIsCapturing(Handle stream, int* capturing) {
  CALL_IN_CONTEXT();
  USE(stream, "stream");
  *capturing = driver.capturing.count(stream);
  return SUCCESS;
}

Status cuEventRecord(Handle event, Handle stream) {
  CALL_IN_CONTEXT();
  USE(event, "event");
  USE(stream, "stream");
  return SUCCESS;
}

Status cuEventElapsedTime(float* milliseconds, Handle, Handle) {
  CALL_IN_CONTEXT();
  *milliseconds = 0.01f;
  return SUCCESS;
}

// Kernels and graphs.

Status cuFuncGetAttribute(int* value, int, Handle) {
  CALL_IN_CONTEXT();
  *value = 0;
  return SUCCESS;
}

Status cuFuncSetAttribute(Handle function) {
  CALL_IN_CONTEXT();
  USE_FUNCTION(function);
  return SUCCESS;
}

Status cuModuleLoadData(Handle* module, char const* image) {
  CALL_IN_CONTEXT();
  void* library = EMULATES_KERNELS ? emulator::load_module(image) : nullptr;
  if (EMULATES_KERNELS && !library) return INVALID_IMAGE;
  create(module, "module");
  driver.objects[*module].library = library;
  return SUCCESS;
}

Status cuModuleGetFunction(Handle* function, Handle module, char const* name) {
  CALL_IN_CONTEXT();
  USE(module, "module");
  *function = ++driver.last_handle;
  driver.functions[*function] = {module, EMULATES_KERNELS ? emulator::find_kernel(driver.objects[module].library, name) : nullptr};
  return SUCCESS;
}

Status cuTensorMapEncodeTiled(emulator::TensorMap* map, int type, unsigned rank, char const* base, uint64_t const* sizes,
                              uint64_t const* strides, unsigned const* box) {
  CALL_IN_CONTEXT();
  bool const fits = describe_tensor(*map, type, rank, base, sizes, strides) && describe_box(*map, box);
  return fits ? SUCCESS : misuse(INVALID_VALUE, __func__);
}

Status cuTensorMapEncodeIm2col(emulator::TensorMap* map, int type, unsigned rank, char const* base, uint64_t const* sizes,
                               uint64_t const* strides, int const* lower, int const* upper, unsigned channels, unsigned pixels,
                               unsigned const* steps) {
  CALL_IN_CONTEXT();
  bool const fits = describe_tensor(*map, type, rank, base, sizes, strides) && describe_im2col(*map, lower, upper, channels, pixels, steps);
  return fits ? SUCCESS : misuse(INVALID_VALUE, __func__);
}

struct LaunchConfig {
  emulator::Grid grid;
  Handle stream;
};

Status cuLaunchKernelEx(LaunchConfig const* config, Handle function, void** arguments, void**) {
  CALL_IN_CONTEXT();
  USE_FUNCTION(function);
  USE(config->stream, "stream");
  return submit(config->stream, bind_kernel(function, config->grid, arguments));
}

struct KernelNode {
  Handle function;
  emulator::Grid grid;
  void** arguments;
};

Status cuGraphAddKernelNode_v2(Handle* node, Handle graph, void*, size_t, KernelNode const* params) {
  CALL_IN_CONTEXT();
  USE(graph, "graph");
  *node = add_node(graph, bind_kernel(params->function, params->grid, params->arguments));
  return SUCCESS;
}

Status cuGraphExecKernelNodeSetParams_v2(Handle graph, Handle node, KernelNode const* params) {
  CALL_IN_CONTEXT();
  USE(graph, "executable graph");
  driver.objects[graph].nodes.at(node) = bind_kernel(params->function, params->grid, params->arguments);
  return SUCCESS;
}

Status cuGraphInstantiateWithFlags(Handle* executable, Handle graph) {
  CALL_IN_CONTEXT();
  USE(graph, "graph");
  create(executable, "executable graph");
  driver.objects[*executable].nodes = driver.objects[graph].nodes;
  return SUCCESS;
}

struct ConditionalNode {
  int node_type[4];
  uint64_t handle;
  int kind;
  unsigned size;
  Handle* bodies;
};

// The body of a conditional node lives as long as its graph, so one handle serves for both.
Status cuGraphAddNode(Handle* node, Handle graph, void*, size_t, ConditionalNode* params) {
  thread_local Handle body;
  CALL_IN_CONTEXT();
  USE(graph, "graph");
  *node = ++driver.last_handle;
  body = graph;
  params->bodies = &body;
  return SUCCESS;
}

Status cuGraphLaunch(Handle graph, Handle stream) {
  CALL_IN_CONTEXT();
  USE(graph, "executable graph");
  USE(stream, "stream");
  for (auto const& [node, work] : driver.objects[graph].nodes) submit(stream, work);
  return SUCCESS;
}

// Each of these reads only its first arguments. C's calling convention lets the caller pass more.

#define NO_OP(function) \
  Status function() {   \
    CALL_IN_CONTEXT();  \
    return SUCCESS;     \
  }
#define NO_OP_ON(function, kind)   \
  Status function(Handle handle) { \
    CALL_IN_CONTEXT();             \
    USE(handle, kind);             \
    return SUCCESS;                \
  }
#define CREATES(function, kind)     \
  Status function(Handle* handle) { \
    CALL_IN_CONTEXT();              \
    return create(handle, kind);    \
  }
#define DESTROYS(function, kind)   \
  Status function(Handle handle) { \
    CALL_IN_CONTEXT();             \
    USE(handle, kind);             \
    return destroy(handle);        \
  }
#define ADDS_NODE(function)                     \
  Status function(Handle* node, Handle graph) { \
    CALL_IN_CONTEXT();                          \
    USE(graph, "graph");                        \
    *node = ++driver.last_handle;               \
    return SUCCESS;                             \
  }

CREATES(cuEventCreate, "event")
CREATES(cuGraphCreate, "graph")
CREATES(cuStreamCreate, "stream")

DESTROYS(cuEventDestroy_v2, "event")
DESTROYS(cuGraphDestroy, "graph")
DESTROYS(cuGraphExecDestroy, "executable graph")
DESTROYS(cuMemFree_v2, "memory")
DESTROYS(cuMemFreeHost, "pinned memory")
DESTROYS(cuModuleUnload, "module")
DESTROYS(cuStreamDestroy_v2, "stream")

ADDS_NODE(cuGraphAddChildGraphNode)
ADDS_NODE(cuGraphAddMemcpyNode)
ADDS_NODE(cuGraphAddMemsetNode)
ADDS_NODE(cuGraphConditionalHandleCreate)

NO_OP_ON(cuEventQuery, "event")
NO_OP_ON(cuEventSynchronize, "event")
NO_OP_ON(cuGraphAddDependencies, "graph")
NO_OP_ON(cuGraphAddDependencies_v2, "graph")
NO_OP_ON(cuGraphExecUpdate_v2, "executable graph")
NO_OP_ON(cuGraphNodeSetEnabled, "executable graph")
NO_OP_ON(cuStreamQuery, "stream")
NO_OP_ON(cuStreamUpdateCaptureDependencies, "stream")
NO_OP_ON(cuStreamWaitEvent, "stream")

NO_OP(cuCtxSynchronize)
NO_OP(cuThreadExchangeStreamCaptureMode)

}  // extern "C"
