/* The same through the C API. */
#include <stdio.h>
#include <stdlib.h>
#include <tensorkiln.h>

static void require(bool succeeded) {
    if (succeeded) return;
    fprintf(stderr, "%s\n", tk_last_error());
    exit(1);
}

int main(int argc, char** argv) {
    TkDevice* device = tk_device_open("cpu", 0, NULL);
    TkNetwork* network = tk_network_create();
    TkConfig* config = tk_config_create();
    require(device && tk_network_parse_onnx_file(network, argc > 1 ? argv[1] : "shapes.onnx"));
    TkSerialized* serialized = tk_build(device, network, config, NULL, NULL);
    require(serialized);
    TkEngine* engine = tk_engine_load(device, serialized, true, NULL);
    require(engine);
    TkContext* context = tk_context_create(engine, 0);
    require(context);

    float image[28][28] = {{0}}, scores[4];
    for (int along = 6; along < 22; ++along)
        for (int across = 12; across < 16; ++across) image[along][across] = image[across][along] = 1;
    TkShape shape = {4, {1, 1, 28, 28}};
    require(tk_context_set_input_shape(context, "image", &shape) && tk_context_set_address(context, "image", image) &&
            tk_context_set_address(context, "probabilities", scores) && tk_context_enqueue(context, NULL, NULL));

    const char* classes[] = {"circle", "square", "triangle", "cross"};
    int best = 0;
    for (int i = 1; i < 4; ++i) best = scores[i] > scores[best] ? i : best;
    printf("%s %g\n", classes[best], scores[best]);

    tk_context_free(context), tk_engine_free(engine), tk_serialized_free(serialized);
    tk_config_free(config), tk_network_free(network), tk_device_free(device);
}
