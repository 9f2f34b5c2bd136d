/* tensorkiln's C API. Link with -ltensorkiln.
 *
 * A function that fails returns NULL, false or -1, and tk_last_error() says why. Pointers must be valid, and not
 * NULL unless that is stated; the free functions take NULL. Objects may be freed in any order. Strings are UTF-8; a
 * returned one lasts until the thread's next call. A device, a serialized engine and an engine may be shared between
 * threads; every other object serves one thread at a time.
 */

#ifndef TENSORKILN_H
#define TENSORKILN_H

// cbindgen generates this file from crates/capi. Do not edit it.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct TkDevice TkDevice;
typedef struct TkConfig TkConfig;
typedef struct TkTimingCache TkTimingCache;
typedef struct TkSerialized TkSerialized;
typedef struct TkEngine TkEngine;
typedef struct TkContext TkContext;
typedef struct TkTrtObject TkTrtObject;

// Element types have their numbers in ONNX.
enum {
    TK_F32 = 1, TK_U8 = 2, TK_I8 = 3, TK_U16 = 4, TK_I16 = 5, TK_I32 = 6, TK_I64 = 7, TK_TEXT = 8, TK_BOOL = 9,
    TK_F16 = 10, TK_F64 = 11, TK_U32 = 12, TK_U64 = 13, TK_BF16 = 16
};

#define TK_MAX_RANK 8

// The library's own record of one call.
typedef struct TkMadeSizes TkMadeSizes;

typedef struct TkNetwork TkNetwork;

// What the pointers of a result point to.
typedef struct TkTrtStorage TkTrtStorage;

// Either callback may be NULL. They are called from any thread, one at a time. Severity runs from 0 (internal
// error) to 4 (verbose), and `progress` cancels a build by returning false. A NULL logger prints warnings.
typedef struct TkLogger {
    void *user;
    void (*log)(void *user, int32_t severity, const char *message);
    bool (*progress)(void *user, const char *phase, size_t done, size_t total);
} TkLogger;

// -1 is a size that is dynamic, or not known yet.
typedef struct TkShape {
    int32_t rank;
    int64_t sizes[TK_MAX_RANK];
} TkShape;

typedef struct TkType {
    int32_t element;
    struct TkShape shape;
} TkType;

// Arithmetic on sizes that are not known at the build. Each is a number that lasts for one call of `outputs`. The
// operations are 0 sum, 1 product, 2 max, 3 min, 4 difference, 5 equal, 6 less, 7 floor and 8 ceiling division.
typedef struct TkSizes {
    int64_t (*constant)(struct TkSizes *sizes, int64_t value);
    int64_t (*combine)(struct TkSizes *sizes, int32_t operation, int64_t a, int64_t b);
    void (*bounds)(struct TkSizes *sizes, int64_t size, int64_t *least, int64_t *most);
    struct TkMadeSizes *made;
    // The values of the layer's shape inputs, as the numbers of sizes.
    const struct TkShape *shape_inputs;
    size_t shape_input_count;
    // Says that this output, an integer with no axes, holds a size of at most `most`, and gives that size. An output
    // that has it gets room for `most`, and is written without gaps.
    int64_t (*size_tensor)(struct TkSizes *sizes, size_t output, int64_t most);
    // Says that this output is that input changed in place. `enqueue` then gets one address for both.
    void (*alias)(struct TkSizes *sizes, size_t output, size_t input);
} TkSizes;

// One use of an operator. Any one thread at a time may call it. Its functions return NULL for success, and
// otherwise a message.
typedef struct TkPlugin {
    void *self;
    size_t output_count;
    // Whether it takes the first axis of its tensors for the batch.
    bool per_item;
    // At the build. The shapes hold the numbers of sizes.
    const char *(*outputs)(void *plugin,
                             struct TkSizes *sizes,
                             const struct TkType *inputs,
                             size_t count,
                             struct TkType *outputs);
    // What `restore` needs. The bytes last until the plugin's next call.
    const char *(*state)(void *plugin, const void **data, size_t *size);
    // Before the first run, and when shapes change.
    const char *(*prepare)(void *plugin,
                             const struct TkType *inputs,
                             size_t count,
                             const struct TkType *outputs,
                             size_t *workspace);
    const char *(*enqueue)(void *plugin,
                             const void *const *inputs,
                             void *const *outputs,
                             void *workspace,
                             void *stream);
    void (*destroy)(void *plugin);
} TkPlugin;

// A named list: a weight, or a node's attribute. TK_TEXT has no NUL at its end.
typedef struct TkField {
    const char *name;
    int32_t element;
    const void *data;
    size_t count;
} TkField;

// It lives for good, and any thread may call it. Its functions return NULL for success, and otherwise a message.
typedef struct TkPluginCreator {
    void *self;
    const char *(*create)(void *creator,
                            const char *layer,
                            const struct TkField *fields,
                            size_t count,
                            struct TkPlugin *plugin);
    const char *(*restore)(void *creator, const char *layer, const void *state, size_t size, struct TkPlugin *plugin);
} TkPluginCreator;

// Either may be NULL, and neither may use the context. `allocate` gives an output's address once its shape is
// known, or NULL for the address that was set. With `layer_time`, the layers run one by one and the call waits.
typedef struct TkCallbacks {
    void *user;
    void *(*allocate)(void *user, size_t output, const struct TkShape *shape, size_t bytes);
    void (*layer_time)(void *user, const char *layer, float ms);
} TkCallbacks;

// How a tensor lies in device memory: an nvinfer1::TensorFormat, of which 0 is row-major and has the axis -1.
typedef struct TkFormat {
    int32_t number;
    int32_t channel_axis;
    int32_t vector_size;
} TkFormat;

// An argument or a result, of a type that both sides know. Integers, booleans and enumerators are in `number`, and
// floats in `real`. Text, lists and weights are `count` elements at `data`, and the weights' type is in `number`. One
// of the program's objects is `data` with its `relay`, and one of the library's is `object`.
typedef struct TkTrtValue {
    bool is_none;
    int64_t number;
    double real;
    const void *data;
    size_t count;
    TkTrtObject *object;
    // Calls one of the object's methods. It returns false if that threw.
    bool (*relay)(void *user, const char *method, const struct TkTrtValue *arguments, struct TkTrtValue *result);
} TkTrtValue;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

const char *tk_last_error(void);

const char *tk_version(void);

// `backend` is "auto", "cuda", "cpu", or NULL for TENSORKILN_BACKEND. Ordinal -1 is the thread's current GPU. On
// the CPU, device addresses are host pointers and streams are ignored. A GPU works in the thread's CUDA context if
// that is on it, and otherwise in the primary context.
TkDevice *tk_device_open(const char *backend, int32_t ordinal, const struct TkLogger *logger);

void tk_device_free(TkDevice *device);

const char *tk_device_target(const TkDevice *device);

bool tk_device_synchronize(const TkDevice *device, void *stream);

TkConfig *tk_config_create(void);

void tk_config_free(TkConfig *config);

// The settings are tf32, fp16, bf16, int8, cublas, host_fallback and ampere_plus (0 or 1), optimization_level,
// calibration_method (0 min-max, 1 percentile, 2 entropy), and workspace_limit, max_aux_streams and implicit_batch
// (-1 for none).
bool tk_config_set(TkConfig *config, const char *name, int64_t value);

bool tk_config_add_target(TkConfig *config, const char *target);

// `shapes` holds three: the smallest, the tuned and the largest.
bool tk_config_set_shape(TkConfig *config, uint16_t profile, const char *input, const TkShape *shapes);

// Turns INT8 on.
bool tk_config_set_range(TkConfig *config, const char *tensor, float magnitude);

// Turns INT8 on.
bool tk_config_read_calibration_cache(TkConfig *config, const char *text);

// Turns INT8 on. A batch is one tensor in device memory for each input, and is copied.
bool tk_config_add_calibration_batch(TkConfig *config,
                                     const TkDevice *device,
                                     const TkType *types,
                                     const void *const *addresses,
                                     size_t count);

// The text of the calibration cache that the batches give.
const char *tk_calibrate(const TkDevice *device,
                         const struct TkNetwork *network,
                         const TkConfig *config,
                         const struct TkLogger *logger);

TkTimingCache *tk_timing_cache_create(const void *data, size_t size);

void tk_timing_cache_free(TkTimingCache *cache);

// The two must differ.
bool tk_timing_cache_merge(TkTimingCache *cache, const TkTimingCache *other);

// The bytes last until the thread's next call.
const void *tk_timing_cache_bytes(const TkTimingCache *cache, size_t *size);

// `cache` may be NULL.
TkSerialized *tk_build(const TkDevice *device,
                       const struct TkNetwork *network,
                       const TkConfig *config,
                       TkTimingCache *cache,
                       const struct TkLogger *logger);

// The tensors and layers of a network are numbers.
struct TkNetwork *tk_network_create(void);

void tk_network_free(struct TkNetwork *network);

// `path`, which may be NULL, locates weights in other files.
bool tk_network_parse_onnx(struct TkNetwork *network, const void *data, size_t size, const char *path);

bool tk_network_parse_onnx_file(struct TkNetwork *network, const char *path);

// One of the last parse's errors, or NULL past the end.
const char *tk_network_parser_error(const struct TkNetwork *network, size_t index, int64_t *node, bool *unsupported);

// The name, or the operator, of that error's node.
const char *tk_network_parser_error_node(const struct TkNetwork *network, size_t index, bool op_type);

// With NULL weights they are made up, for timing. The outputs are the blobs that nothing reads.
bool tk_network_parse_caffe(struct TkNetwork *network,
                            const void *deploy,
                            size_t deploy_size,
                            const void *weights,
                            size_t size);

// The values of a .binaryproto, which last until the thread's next call.
const float *tk_read_caffe_blob(const void *data, size_t size, struct TkShape *shape);

int64_t tk_network_find_tensor(const struct TkNetwork *network, const char *name);

bool tk_supports_operator(const char *op_type);

const char *tk_network_name(const struct TkNetwork *network);

bool tk_network_set_name(struct TkNetwork *network, const char *name);

int64_t tk_network_input(const struct TkNetwork *network, size_t index);

int64_t tk_network_output(const struct TkNetwork *network, size_t index);

int64_t tk_network_add_input(struct TkNetwork *network, const char *name, const struct TkType *ty);

// Copies the data.
int64_t tk_network_add_weight(struct TkNetwork *network, int32_t element, const void *data, size_t count);

// `op` is Rust's LayerOp as JSON, such as {"op":"Unary","kind":0}. An input of -1 is left out.
int64_t tk_network_add_layer(struct TkNetwork *network, const char *op, const int64_t *inputs, size_t count);

bool tk_network_mark_output(struct TkNetwork *network, int64_t tensor, bool marked);

int64_t tk_network_layer_count(const struct TkNetwork *network);

const char *tk_layer_name(const struct TkNetwork *network, size_t layer);

// The number of an nvinfer1::LayerType.
int64_t tk_layer_kind(const struct TkNetwork *network, size_t layer);

int64_t tk_layer_input_count(const struct TkNetwork *network, size_t layer);

int64_t tk_layer_input(const struct TkNetwork *network, size_t layer, size_t index);

int64_t tk_layer_output(const struct TkNetwork *network, size_t layer, size_t index);

bool tk_layer_set_name(struct TkNetwork *network, size_t layer, const char *name);

bool tk_layer_set_op(struct TkNetwork *network, size_t layer, const char *op);

bool tk_layer_set_input(struct TkNetwork *network, size_t layer, uint16_t index, int64_t tensor);

// TK_F32 keeps the layer in FP32, a 16-bit float keeps it out of INT8, and 0 leaves it to the builder.
bool tk_layer_set_precision(struct TkNetwork *network, size_t layer, int32_t element);

// A parsed layer's setting, by its name in the JSON of a layer. A number is a list of one.
bool tk_layer_parsed_setting(const struct TkNetwork *network, size_t layer, const char *name, struct TkShape *values);

const char *tk_tensor_name(const struct TkNetwork *network, int64_t tensor);

bool tk_tensor_type(const struct TkNetwork *network, int64_t tensor, struct TkType *ty);

bool tk_tensor_set_name(struct TkNetwork *network, int64_t tensor, const char *name);

// The type that it has as an input or output.
bool tk_tensor_set_element_type(struct TkNetwork *network, int64_t tensor, int32_t element);

// The formats that it may have as an input or output: bit n is the nvinfer1::TensorFormat of number n.
bool tk_tensor_set_formats(struct TkNetwork *network, int64_t tensor, uint32_t mask);

// For inputs.
bool tk_tensor_set_shape(struct TkNetwork *network, int64_t tensor, const struct TkShape *shape);

// Takes the plugin over. With `batch_axis`, it sees a first axis that the network's tensors do not show.
int64_t tk_network_add_plugin(struct TkNetwork *network,
                              const char *name,
                              const char *version,
                              struct TkPlugin plugin,
                              bool batch_axis,
                              const int64_t *inputs,
                              size_t count);

bool tk_plugin_creator_register(const char *name, const char *version, struct TkPluginCreator creator);

// False if there was none.
bool tk_plugin_creator_deregister(const char *name, const char *version);

const struct TkPluginCreator *tk_plugin_creator_find(const char *name, const char *version);

// NULL past the end. The two strings last for good.
const struct TkPluginCreator *tk_plugin_creator_at(size_t index, const char **name, const char **version);

bool tk_plugin_load_library(const char *path);

// With `replan`, an engine that has no plan for the device is planned again.
TkEngine *tk_engine_load(const TkDevice *device,
                         const TkSerialized *serialized,
                         bool replan,
                         const struct TkLogger *logger);

void tk_engine_free(TkEngine *engine);

int64_t tk_engine_activation_bytes(const TkEngine *engine, size_t profile);

TkContext *tk_context_create(const TkEngine *engine, size_t profile);

void tk_context_free(TkContext *context);

bool tk_context_set_input_shape(TkContext *context, const char *name, const struct TkShape *shape);

bool tk_context_tensor_shape(TkContext *context, const char *name, struct TkShape *shape);

// In the vectors of the tensor's format.
bool tk_context_tensor_strides(TkContext *context, const char *name, struct TkShape *strides);

int64_t tk_context_max_output_bytes(TkContext *context, const char *name);

int64_t tk_context_activation_bytes(TkContext *context);

// Device memory in the tensor's format; on a GPU, aligned to 16 bytes. An output may have an input's address, and then
// replaces it.
bool tk_context_set_address(TkContext *context, const char *name, const void *address);

// Later runs keep their activations in this block of device memory, which contexts that never run at once may share.
// It is aligned to 16 bytes, and as large as the engine's or the context's `activation_bytes`. NULL goes back to the
// context's own memory.
bool tk_context_set_scratch(TkContext *context, void *address, size_t bytes);

// Makes an output the value of an input in the next run. The context keeps it, and neither tensor takes an address.
// It starts as zeros; setting the input's shape starts it over with that shape.
bool tk_context_add_state(TkContext *context, const char *output, const char *input);

// Makes the next run start from zeros in every state.
void tk_context_reset_states(TkContext *context);

// One fused layer as JSON, or for -1 a list of all.
const char *tk_context_layer(TkContext *context, int64_t index);

int64_t tk_context_layer_count(TkContext *context);

// Starts a run on a cudaStream_t. Until the stream has passed it, the tensors and the context stay alive, and the
// context runs on no other stream. `callbacks` may be NULL.
bool tk_context_enqueue(TkContext *context, void *stream, const struct TkCallbacks *callbacks);

TkSerialized *tk_serialized_from_bytes(const void *data, size_t size);

// Keeps a private copy of the file, which may then be changed or removed.
TkSerialized *tk_serialized_open(const char *path);

void tk_serialized_free(TkSerialized *serialized);

bool tk_serialized_save(const TkSerialized *serialized, const char *path);

// The bytes last as long as the object.
const void *tk_serialized_bytes(const TkSerialized *serialized, size_t *size);

const char *tk_serialized_name(const TkSerialized *serialized);

// `what` is inputs, outputs, profiles or implicit_batch.
int64_t tk_serialized_count(const TkSerialized *serialized, const char *what);

// The name and type of an input, or after them an output.
const char *tk_serialized_tensor(const TkSerialized *serialized, size_t index, struct TkType *ty);

bool tk_serialized_format(const TkSerialized *serialized, size_t index, struct TkFormat *tensor_format);

// The name of a weight that can be replaced, or NULL past the end.
const char *tk_serialized_weight(const TkSerialized *serialized, size_t index);

// A copy of the engine with these weights replaced. Nothing is tuned again.
TkSerialized *tk_refit(const TkDevice *device, const TkSerialized *serialized, const TkField *weights, size_t count);

// Writes three shapes: the smallest, the tuned and the largest, which has -1 on an axis that takes any size.
bool tk_serialized_profile(const TkSerialized *serialized, size_t profile, size_t input, struct TkShape *shapes);

// The object whose methods make the first others, for a program that is told this version of TensorRT.
TkTrtObject *tk_trt_root(uint32_t major_version, bool is_version_chosen);

// Calls a function of the table, such as "ITensor.name=". A failure is logged, and gives the result that stands for
// one. What the result points to lasts until `tk_trt_release` is given the return value, which may be NULL.
struct TkTrtStorage *tk_trt_call(const TkTrtObject *object,
                                 const char *key,
                                 const struct TkTrtValue *arguments,
                                 size_t count,
                                 struct TkTrtValue *result);

void tk_trt_release(struct TkTrtStorage *storage);

// The name of the object's class in the table.
const char *tk_trt_class(const TkTrtObject *object);

// Later results give `wrapper` for this object. If the object is a part of another, such as a network's layer, the
// wrapper is destroyed when that whole is freed.
void tk_trt_wrap(const TkTrtObject *object, void *wrapper, void (*destroy)(void *wrapper));

void tk_trt_free(TkTrtObject *object);

// Takes the plugin over, and gives what a network adds it by.
TkTrtObject *tk_trt_plugin(const TkTrtObject *root, const char *name, const char *version, struct TkPlugin plugin);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TENSORKILN_H */
