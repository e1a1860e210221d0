// A small TFLite external delegate. It takes float32 ADD and MUL without broadcasting, and RELU.
//
//   nnworkloads run model.tflite --backends 'delegate:./libexample_delegate.so?max_elements=4096,CpuRef'
//
// Options: max_elements (it leaves larger layers alone), and error (added to each result, to see a fault being found).
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tflite_abi.h"

typedef struct {
  TfLiteDelegate base;
  size_t max_elements;
  float error;
} Delegate;

typedef struct {
  int code, left, right, output;
} Step;

// One run of neighbouring nodes. TFLite gives no memory to the tensors between them, so it has its own.
typedef struct {
  float error;
  size_t tensor_count;
  float** scratch;
  int step_count;
  Step steps[];
} Partition;

static size_t elements(const TfLiteTensor* tensor) { return tensor->bytes / sizeof(float); }

static bool contains(const TfLiteIntArray* array, int value) {
  for (int i = 0; i < array->size; ++i)
    if (array->data[i] == value) return true;
  return false;
}

static bool takes(const Delegate* self, const TfLiteContext* context, const TfLiteNode* node, int code) {
  if (code == kTfLiteBuiltinAdd || code == kTfLiteBuiltinMul) {
    // The parameters of both begin with the fused activation.
    if (node->builtin_data && *(const int*)node->builtin_data != kTfLiteActNone) return false;
  } else if (code != kTfLiteBuiltinRelu) {
    return false;
  }
  const TfLiteTensor* output = &context->tensors[node->outputs->data[0]];
  for (int i = 0; i < node->inputs->size; ++i) {
    const TfLiteTensor* input = &context->tensors[node->inputs->data[i]];
    if (input->type != kTfLiteFloat32 || input->bytes != output->bytes) return false;
  }
  return output->type == kTfLiteFloat32 && elements(output) <= self->max_elements;
}

static void free_partition(TfLiteContext* context, void* data) {
  (void)context;
  Partition* partition = data;
  if (!partition) return;
  for (size_t i = 0; partition->scratch && i < partition->tensor_count; ++i) free(partition->scratch[i]);
  free(partition->scratch);
  free(partition);
}

static void* init_partition(TfLiteContext* context, const char* buffer, size_t length) {
  (void)length;
  const TfLiteDelegateParams* params = (const TfLiteDelegateParams*)buffer;
  const TfLiteIntArray* nodes = params->nodes_to_replace;
  Partition* partition = malloc(sizeof(Partition) + nodes->size * sizeof(Step));
  if (!partition) return NULL;
  partition->error = ((const Delegate*)params->delegate)->error;
  partition->tensor_count = context->tensors_size;
  partition->step_count = nodes->size;
  bool ok = (partition->scratch = calloc(context->tensors_size, sizeof(float*)));
  for (int i = 0; ok && i < nodes->size; ++i) {
    TfLiteNode* node;
    TfLiteRegistration* registration;
    context->GetNodeAndRegistration(context, nodes->data[i], &node, &registration);
    const int output = node->outputs->data[0];
    const int* inputs = node->inputs->data;
    partition->steps[i] = (Step){registration->builtin_code, inputs[0], inputs[node->inputs->size - 1], output};
    if (!contains(params->output_tensors, output))
      ok = (partition->scratch[output] = malloc(context->tensors[output].bytes + 1));
  }
  if (ok) return partition;
  free_partition(context, partition);
  return NULL;
}

static TfLiteStatus prepare_partition(TfLiteContext* context, TfLiteNode* node) {
  (void)context;
  return node->user_data ? kTfLiteOk : kTfLiteError;
}

static float* values(const TfLiteContext* context, const Partition* partition, int tensor) {
  return partition->scratch[tensor] ? partition->scratch[tensor] : context->tensors[tensor].data;
}

static TfLiteStatus invoke_partition(TfLiteContext* context, TfLiteNode* node) {
  const Partition* partition = node->user_data;
  for (const Step* step = partition->steps; step < partition->steps + partition->step_count; ++step) {
    const float* a = values(context, partition, step->left);
    const float* b = values(context, partition, step->right);
    float* y = values(context, partition, step->output);
    for (size_t i = 0; i < elements(&context->tensors[step->output]); ++i) {
      if (step->code == kTfLiteBuiltinRelu)
        y[i] = a[i] < 0 ? 0 : a[i];
      else
        y[i] = step->code == kTfLiteBuiltinAdd ? a[i] + b[i] : a[i] * b[i];
      y[i] += partition->error;
    }
  }
  return kTfLiteOk;
}

static TfLiteStatus take_nodes(TfLiteContext* context, TfLiteDelegate* base) {
  TfLiteIntArray* plan;
  if (context->GetExecutionPlan(context, &plan) != kTfLiteOk) return kTfLiteError;
  TfLiteIntArray* taken = calloc(1, sizeof(TfLiteIntArray) + plan->size * sizeof(int));
  if (!taken) return kTfLiteError;
  for (int i = 0; i < plan->size; ++i) {
    TfLiteNode* node;
    TfLiteRegistration* registration;
    context->GetNodeAndRegistration(context, plan->data[i], &node, &registration);
    if (takes((Delegate*)base, context, node, registration->builtin_code)) taken->data[taken->size++] = plan->data[i];
  }
  fprintf(stderr, "INFO: The example delegate takes %d of %d nodes.\n", taken->size, plan->size);
  const TfLiteRegistration kernel = {
      .init = init_partition,
      .free = free_partition,
      .prepare = prepare_partition,
      .invoke = invoke_partition,
      .builtin_code = kTfLiteBuiltinDelegate,
      .custom_name = "ExampleDelegate",
      .version = 1,
  };
  const TfLiteStatus status = context->ReplaceNodeSubsetsWithDelegateKernels(context, kernel, taken, base);
  free(taken);
  return status;
}

TfLiteDelegate* tflite_plugin_create_delegate(const char* const* keys, const char* const* settings, size_t count,
                                              void (*report_error)(const char*)) {
  Delegate delegate = {.base.Prepare = take_nodes, .max_elements = SIZE_MAX};
  for (size_t i = 0; i < count; ++i) {
    if (!strcmp(keys[i], "max_elements")) {
      delegate.max_elements = strtoull(settings[i], NULL, 10);
    } else if (!strcmp(keys[i], "error")) {
      delegate.error = strtof(settings[i], NULL);
    } else {
      if (report_error) report_error("its options are max_elements and error");
      return NULL;
    }
  }
  Delegate* self = malloc(sizeof(Delegate));
  return self ? memcpy(self, &delegate, sizeof(Delegate)) : NULL;
}

void tflite_plugin_destroy_delegate(TfLiteDelegate* delegate) {
  if (delegate) printf("INFO: The example delegate is destroyed.\n");
  free(delegate);
}
