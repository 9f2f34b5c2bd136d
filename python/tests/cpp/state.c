/* Feeds a model's output back as its input, with scratch memory of its own. test_cpp.py makes the model. */
#include <stdio.h>
#include <stdlib.h>
#include <tensorkiln.h>

static void require(bool succeeded) {
    if (succeeded) return;
    fprintf(stderr, "%s\n", tk_last_error());
    exit(1);
}

int main(void) {
    TkDevice* device = tk_device_open("cpu", 0, NULL);
    TkNetwork* network = tk_network_create();
    require(device && tk_network_parse_onnx_file(network, "model.onnx"));
    TkSerialized* serialized = tk_build(device, network, tk_config_create(), NULL, NULL);
    require(serialized);
    TkEngine* engine = tk_engine_load(device, serialized, true, NULL);
    require(engine);
    TkContext* context = tk_context_create(engine, 0);
    require(context);

    size_t scratch_bytes = (size_t)tk_engine_activation_bytes(engine, 0);
    require(tk_context_set_scratch(context, malloc(scratch_bytes), scratch_bytes));
    require(tk_context_add_state(context, "next", "total"));
    float x = 2;
    float y = 0;
    require(!tk_context_set_address(context, "total", &x));
    require(tk_context_set_address(context, "x", &x) && tk_context_set_address(context, "y", &y));
    for (int step = 0; step < 5; ++step) {
        if (step == 3) tk_context_reset_states(context);
        require(tk_context_enqueue(context, NULL, NULL));
        printf("%g ", y);
    }
}
