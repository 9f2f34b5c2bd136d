/* tensorkiln's C API. Link with -ltensorkiln.
 *
 * A function that fails returns NULL, false or -1, and tk_last_error() says why. Pointers must be valid, and not
 * NULL unless that is stated; the free functions take NULL. Objects may be freed in any order. Strings are UTF-8; a
 * returned one lasts until the thread's next call. A device, a serialized engine and an engine may be shared between
 * threads; every other object serves one thread at a time.
 */
#ifndef TENSORKILN_H
#define TENSORKILN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct TkDevice TkDevice;
typedef struct TkNetwork TkNetwork;
typedef struct TkConfig TkConfig;
typedef struct TkTimingCache TkTimingCache;
typedef struct TkSerialized TkSerialized;
typedef struct TkEngine TkEngine;
typedef struct TkContext TkContext;

/* Element types have their numbers in ONNX. */
enum {
    TK_F32 = 1, TK_U8 = 2, TK_I8 = 3, TK_U16 = 4, TK_I16 = 5, TK_I32 = 6, TK_I64 = 7, TK_TEXT = 8, TK_BOOL = 9,
    TK_F16 = 10, TK_F64 = 11, TK_U32 = 12, TK_U64 = 13, TK_BF16 = 16
};

/* -1 is a size that is dynamic, or not known yet. */
typedef struct { int32_t rank; int64_t sizes[8]; } TkShape;
typedef struct { int32_t element; TkShape shape; } TkType;
/* How a tensor lies in device memory: an nvinfer1::TensorFormat, of which 0 is row-major and has the axis -1. */
typedef struct { int32_t number, channel_axis, vector_size; } TkFormat;
/* A named list: a weight, or a node's attribute. TK_TEXT has no NUL at its end. */
typedef struct { const char* name; int32_t element; const void* data; size_t count; } TkField;

/* Either callback may be NULL. They are called from any thread, one at a time. Severity runs from 0 (internal error)
 * to 4 (verbose), and `progress` cancels a build by returning false. A NULL logger prints warnings. */
typedef struct {
    void* user;
    void (*log)(void* user, int32_t severity, const char* message);
    bool (*progress)(void* user, const char* phase, size_t done, size_t total);
} TkLogger;

const char* tk_version(void);
const char* tk_last_error(void);

/* `backend` is "auto", "cuda", "cpu", or NULL for TENSORKILN_BACKEND. Ordinal -1 is the thread's current GPU.
 * On the CPU, device addresses are host pointers and streams are ignored. */
TkDevice* tk_device_open(const char* backend, int32_t ordinal, const TkLogger* logger);
void tk_device_free(TkDevice* device);
const char* tk_device_target(const TkDevice* device);
bool tk_device_synchronize(const TkDevice* device, void* stream);

/* Networks. Tensors and layers are numbers. */
TkNetwork* tk_network_create(void);
void tk_network_free(TkNetwork* network);
/* `path`, which may be NULL, locates weights in other files. */
bool tk_network_parse_onnx(TkNetwork* network, const void* data, size_t size, const char* path);
bool tk_network_parse_onnx_file(TkNetwork* network, const char* path);
/* One of the last parse's errors, or NULL past the end. */
const char* tk_network_parser_error(const TkNetwork* network, size_t index, int64_t* node, bool* unsupported);
/* The name, or the operator, of that error's node. */
const char* tk_network_parser_error_node(const TkNetwork* network, size_t index, bool op_type);
/* With NULL weights they are made up, for timing. The outputs are the blobs that nothing reads. */
bool tk_network_parse_caffe(TkNetwork* network, const void* deploy, size_t deploy_size, const void* weights,
                            size_t size);
/* The values of a .binaryproto, which last until the thread's next call. */
const float* tk_read_caffe_blob(const void* data, size_t size, TkShape* shape);
int64_t tk_network_find_tensor(const TkNetwork* network, const char* name);
bool tk_supports_operator(const char* op_type);
const char* tk_network_name(const TkNetwork* network);
bool tk_network_set_name(TkNetwork* network, const char* name);
int64_t tk_network_input(const TkNetwork* network, size_t index);
int64_t tk_network_output(const TkNetwork* network, size_t index);
int64_t tk_network_add_input(TkNetwork* network, const char* name, const TkType* type);
/* Copies the data. */
int64_t tk_network_add_weight(TkNetwork* network, int32_t element, const void* data, size_t count);
/* `op` is Rust's LayerOp as JSON, such as {"op":"Unary","kind":0}. An input of -1 is left out. */
int64_t tk_network_add_layer(TkNetwork* network, const char* op, const int64_t* inputs, size_t count);
bool tk_network_mark_output(TkNetwork* network, int64_t tensor, bool marked);
int64_t tk_network_layer_count(const TkNetwork* network);

const char* tk_layer_name(const TkNetwork* network, size_t layer);
/* The number of an nvinfer1::LayerType. */
int64_t tk_layer_kind(const TkNetwork* network, size_t layer);
int64_t tk_layer_input_count(const TkNetwork* network, size_t layer);
int64_t tk_layer_input(const TkNetwork* network, size_t layer, size_t index);
int64_t tk_layer_output(const TkNetwork* network, size_t layer, size_t index);
bool tk_layer_set_name(TkNetwork* network, size_t layer, const char* name);
bool tk_layer_set_op(TkNetwork* network, size_t layer, const char* op);
bool tk_layer_set_input(TkNetwork* network, size_t layer, uint16_t index, int64_t tensor);
/* TK_F32 keeps the layer in FP32, a 16-bit float keeps it out of INT8, and 0 leaves it to the builder. */
bool tk_layer_set_precision(TkNetwork* network, size_t layer, int32_t element);
/* A parsed layer's setting, by its name in the JSON of a layer. A number is a list of one. */
bool tk_layer_parsed_setting(const TkNetwork* network, size_t layer, const char* name, TkShape* values);

const char* tk_tensor_name(const TkNetwork* network, int64_t tensor);
bool tk_tensor_type(const TkNetwork* network, int64_t tensor, TkType* type);
bool tk_tensor_set_name(TkNetwork* network, int64_t tensor, const char* name);
/* The type that it has as an input or output. */
bool tk_tensor_set_element_type(TkNetwork* network, int64_t tensor, int32_t element);
/* The formats that it may have as an input or output: bit n is the nvinfer1::TensorFormat of number n. */
bool tk_tensor_set_formats(TkNetwork* network, int64_t tensor, uint32_t mask);
/* For inputs. */
bool tk_tensor_set_shape(TkNetwork* network, int64_t tensor, const TkShape* shape);

/* Building. The settings are tf32, fp16, bf16, int8, cublas, host_fallback and ampere_plus (0 or 1),
 * optimization_level, calibration_method (0 min-max, 1 percentile, 2 entropy), and workspace_limit, max_aux_streams and
 * implicit_batch (-1 for none). */
TkConfig* tk_config_create(void);
void tk_config_free(TkConfig* config);
bool tk_config_set(TkConfig* config, const char* name, int64_t value);
bool tk_config_add_target(TkConfig* config, const char* target);
/* The smallest, tuned and largest shape. */
bool tk_config_set_shape(TkConfig* config, uint16_t profile, const char* input, const TkShape shapes[3]);

/* Each of these three turns INT8 on. A batch is one tensor in device memory for each input, and is copied. */
bool tk_config_set_range(TkConfig* config, const char* tensor, float magnitude);
bool tk_config_read_calibration_cache(TkConfig* config, const char* text);
bool tk_config_add_calibration_batch(TkConfig* config, const TkDevice* device, const TkType* types,
                                     const void* const* addresses, size_t count);
/* The text of the calibration cache that the batches give. */
const char* tk_calibrate(const TkDevice* device, const TkNetwork* network, const TkConfig* config,
                         const TkLogger* logger);

TkTimingCache* tk_timing_cache_create(const void* data, size_t size);
void tk_timing_cache_free(TkTimingCache* cache);
/* The two must differ. */
bool tk_timing_cache_merge(TkTimingCache* cache, const TkTimingCache* other);
/* The bytes last until the thread's next call. */
const void* tk_timing_cache_bytes(const TkTimingCache* cache, size_t* size);

/* `cache` may be NULL. */
TkSerialized* tk_build(const TkDevice* device, const TkNetwork* network, const TkConfig* config, TkTimingCache* cache,
                       const TkLogger* logger);

TkSerialized* tk_serialized_from_bytes(const void* data, size_t size);
/* Maps the file. While it is in use, replace it only by renaming, as tk_serialized_save does. */
TkSerialized* tk_serialized_open(const char* path);
void tk_serialized_free(TkSerialized* serialized);
bool tk_serialized_save(const TkSerialized* serialized, const char* path);
/* The bytes last as long as the object. */
const void* tk_serialized_bytes(const TkSerialized* serialized, size_t* size);
const char* tk_serialized_name(const TkSerialized* serialized);
/* `what` is inputs, outputs, profiles or implicit_batch. */
int64_t tk_serialized_count(const TkSerialized* serialized, const char* what);
/* The name and type of an input, or after them an output. */
const char* tk_serialized_tensor(const TkSerialized* serialized, size_t index, TkType* type);
bool tk_serialized_format(const TkSerialized* serialized, size_t index, TkFormat* format);
/* The largest shape has -1 on an axis that takes any size. */
bool tk_serialized_profile(const TkSerialized* serialized, size_t profile, size_t input, TkShape shapes[3]);
/* The name of a weight that can be replaced, or NULL past the end. */
const char* tk_serialized_weight(const TkSerialized* serialized, size_t index);
/* A copy of the engine with these weights replaced. Nothing is tuned again. */
TkSerialized* tk_refit(const TkDevice* device, const TkSerialized* serialized, const TkField* weights, size_t count);

/* Running. With `replan`, an engine that has no plan for the device is planned again. */
TkEngine* tk_engine_load(const TkDevice* device, const TkSerialized* serialized, bool replan, const TkLogger* logger);
void tk_engine_free(TkEngine* engine);
int64_t tk_engine_activation_bytes(const TkEngine* engine, size_t profile);

TkContext* tk_context_create(const TkEngine* engine, size_t profile);
void tk_context_free(TkContext* context);
bool tk_context_set_input_shape(TkContext* context, const char* name, const TkShape* shape);
bool tk_context_tensor_shape(TkContext* context, const char* name, TkShape* shape);
/* In the vectors of the tensor's format. */
bool tk_context_tensor_strides(TkContext* context, const char* name, TkShape* strides);
int64_t tk_context_max_output_bytes(TkContext* context, const char* name);
int64_t tk_context_activation_bytes(TkContext* context);
/* Device memory in the tensor's format; on a GPU, aligned to 16 bytes. */
bool tk_context_set_address(TkContext* context, const char* name, const void* address);
int64_t tk_context_layer_count(TkContext* context);
/* One fused layer as JSON, or for -1 a list of all. */
const char* tk_context_layer(TkContext* context, int64_t index);

/* Either may be NULL, and neither may use the context. `allocate` gives an output's address once its shape is known,
 * or NULL for the address that was set. With `layer_time`, the layers run one by one and the call waits. */
typedef struct {
    void* user;
    void* (*allocate)(void* user, size_t output, const TkShape* shape, size_t bytes);
    void (*layer_time)(void* user, const char* layer, float ms);
} TkCallbacks;

/* Starts a run on a cudaStream_t. Until the stream has passed it, the tensors and the context stay alive, and the
 * context runs on no other stream. `callbacks` may be NULL. */
bool tk_context_enqueue(TkContext* context, void* stream, const TkCallbacks* callbacks);

/* Plugins. Their functions return NULL for success, and otherwise a message. */

/* Arithmetic on sizes that are not known at the build. Each is a number that lasts for one call of `outputs`. The
 * operations are 0 sum, 1 product, 2 max, 3 min, 4 difference, 5 equal, 6 less, 7 floor and 8 ceiling division. */
typedef struct TkSizes {
    int64_t (*constant)(struct TkSizes* sizes, int64_t value);
    int64_t (*combine)(struct TkSizes* sizes, int32_t operation, int64_t a, int64_t b);
    void (*bounds)(struct TkSizes* sizes, int64_t size, int64_t* least, int64_t* most);
} TkSizes;

/* One use of an operator. Any one thread at a time may call it. */
typedef struct {
    void* self;
    size_t output_count;
    /* Whether it takes the first axis of its tensors for the batch. */
    bool per_item;
    /* At the build. The shapes hold the numbers of sizes. */
    const char* (*outputs)(void* self, TkSizes* sizes, const TkType* inputs, size_t count, TkType* outputs);
    /* What `restore` needs. The bytes last until the plugin's next call. */
    const char* (*state)(void* self, const void** data, size_t* size);
    /* Before the first run, and when shapes change. */
    const char* (*prepare)(void* self, const TkType* inputs, size_t count, const TkType* outputs, size_t* workspace);
    const char* (*enqueue)(void* self, const void* const* inputs, void* const* outputs, void* workspace, void* stream);
    void (*destroy)(void* self);
} TkPlugin;

/* It lives for good, and any thread may call it. */
typedef struct {
    void* self;
    const char* (*create)(void* self, const char* layer, const TkField* fields, size_t count, TkPlugin* plugin);
    const char* (*restore)(void* self, const char* layer, const void* state, size_t size, TkPlugin* plugin);
} TkPluginCreator;

bool tk_plugin_creator_register(const char* name, const char* version, TkPluginCreator creator);
const TkPluginCreator* tk_plugin_creator_find(const char* name, const char* version);
/* NULL past the end. The two strings last for good. */
const TkPluginCreator* tk_plugin_creator_at(size_t index, const char** name, const char** version);
bool tk_plugin_load_library(const char* path);
/* Takes the plugin over. With `batch_axis`, it sees a first axis that the network's tensors do not show. */
int64_t tk_network_add_plugin(TkNetwork* network, const char* name, const char* version, TkPlugin plugin,
                              bool batch_axis, const int64_t* inputs, size_t count);

#ifdef __cplusplus
}
#endif
#endif
