// Runs the model once, on made-up inputs. To build it in this folder:
//
//     @@command

#include <stdio.h>
#include <stdlib.h>

#include "model.h"

static void check(model_status status) {
    if (status != MODEL_OK) {
        fprintf(stderr, "error %d: %s\n", (int)status, model_last_error());
        exit(1);
    }
}

static void print(const char *name, const model_tensor *tensor) {
    int64_t count = 1;
    printf("%s [", name);
    for (int64_t axis = 0; axis < tensor->rank; axis++) {
        printf("%s%lld", axis ? ", " : "", (long long)tensor->shape[axis]);
        count *= tensor->shape[axis];
    }
    printf("]");
    for (int64_t at = 0; at < count && at < 4; at++) {
        if (tensor->type == MODEL_FLOAT32) printf(" %g", ((const float *)tensor->data)[at]);
        if (tensor->type == MODEL_INT32) printf(" %ld", (long)((const int32_t *)tensor->data)[at]);
        if (tensor->type == MODEL_INT64) printf(" %lld", (long long)((const int64_t *)tensor->data)[at]);
    }
    printf("\n");
}

int main(int argc, char **argv) {
    model_instance *model;
    check(model_create(argc > 1 ? argv[1] : NULL, 0, &model));

@@inputs

    model_tensor outputs[MODEL_OUTPUTS];
    check(model_run(model, NULL, inputs, outputs));
    for (int64_t index = 0; index < MODEL_OUTPUTS; index++) {
        model_port port;
        check(model_describe_output(index, &port));
        print(port.name, &outputs[index]);
    }

    model_release(model, outputs, MODEL_OUTPUTS);
    model_destroy(model);
    return 0;
}
