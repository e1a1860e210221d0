/* Takes chains of negations as whole subgraphs, and checks what it is told about them. */
#include <nnworkloads_backend.h>

#ifndef VERSION
#define VERSION NNW_ABI_VERSION
#endif

int live_states;

static const char *declines(const nnw_graph *graph) {
    return nnw_is(graph->layers, "operation", "neg") ? NULL : "not a negation";
}

static const char *compile(const nnw_graph *graph, void **state) {
    if (graph->tflite_size < 8 || memcmp((const char *)graph->tflite + 4, "TFL3", 4)) return "no TFLite model";
    if (graph->layer_count > 3) return "too many layers";
    *state = &live_states;
    live_states++;
    return NULL;
}

static const char *run(const nnw_graph *graph, void *state, void *const *data) {
    const float *x = data[graph->inputs[0]];
    float *y = data[graph->outputs[0]];
    if (state != &live_states || x[0] == 13) return "bad luck";
    for (size_t i = 0; i < graph->tensors[graph->outputs[0]].element_count; i++)
        y[i] = graph->layer_count % 2 ? -x[i] : x[i];
    return NULL;
}

static void release(void *state) { --*(int *)state; }

const nnw_backend *nnw_get_backend(void) {
    static const nnw_backend backend = {VERSION, NNW_SUBGRAPHS | NNW_TFLITE, "test", NULL, declines, compile, run, release};
    return &backend;
}
