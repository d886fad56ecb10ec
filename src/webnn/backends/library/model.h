// A model that webnn has compiled. Any number of threads may call any of these functions at once, except that nothing
// may be in use while it is destroyed.
//
@@listing

#ifndef MODEL_H
#define MODEL_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MODEL_INPUTS @@input_count
#define MODEL_OUTPUTS @@output_count
#define MODEL_MAX_RANK @@max_rank

typedef enum {
    MODEL_OK = 0,
    MODEL_BAD_ARGUMENT = 1,  // A null pointer, a number out of range, or another model's state.
    MODEL_BAD_INPUT = 2,     // An input is missing, or has a data type or a shape that does not fit.
    MODEL_BAD_INDEX = 3,     // An index, such as a token, is outside the axis that it points into.
    MODEL_RUN_FAILED = 4,    // The data led to sizes that the model cannot work with.
    MODEL_NO_MEMORY = 5,     // There is too little memory, or no room for the threads.
    MODEL_BAD_WEIGHTS = 6,   // The weights are missing or damaged, or belong to another library.
    MODEL_BAD_PROCESSOR = 7  // The processor lacks the instruction set.
} model_status;

// Data types, by ONNX's numbers. A bool is a byte that is 0 or 1, and a 4-bit integer is the low half of its own byte.
enum {
@@types
};

// The elements are row-major, with no gaps. A tensor whose type is 0 is absent.
typedef struct {
    void *data;
    int64_t type;
    int64_t rank;
    int64_t shape[MODEL_MAX_RANK];
} model_tensor;

// An input or an output. Its strings are UTF-8, and last as long as the library is loaded.
typedef struct {
    const char *name;
    int64_t type;
    int64_t rank;                            // -1 if it varies.
    int64_t shape[MODEL_MAX_RANK];           // -1 for a size that varies,
    const char *size_names[MODEL_MAX_RANK];  // and then its name, or null if it has none.
    int64_t is_optional;                     // The input may be absent.
    int64_t is_held;                         // In a run with a state, the input may be absent, and the output is.
} model_port;

typedef struct model_instance model_instance;
typedef struct model_state model_state;

// Maps and checks the weights, and starts the threads. A null path means the weights file beside the library; any other
// is UTF-8. `threads` counts the caller's own, and 0 means one for each core. Later writes to the file leave the model
// as it is; on Linux, one more thread sleeps until there is one.
model_status model_create(const char *weights_path, int64_t threads, model_instance **result);

// The same, for weights that the caller keeps in memory, unchanged, until the model is destroyed. They are read fastest
// if they are aligned to 64 bytes.
model_status model_create_from_memory(const void *weights, int64_t bytes, int64_t threads, model_instance **result);

// Ends the threads and frees all memory. Release its outputs and destroy its states first. Null is ignored.
void model_destroy(model_instance *model);

int64_t model_input_count(void);
int64_t model_output_count(void);
model_status model_describe_input(int64_t index, model_port *port);
model_status model_describe_output(int64_t index, model_port *port);

// Reads MODEL_INPUTS tensors, which it never changes, and fills in MODEL_OUTPUTS others. Their memory is the caller's
// until it gives them to model_release. If the run fails, they are all absent, and the state is as it was.
// `state` may be null. Runs that share a state take turns.
model_status model_run(model_instance *model, model_state *state, const model_tensor *inputs, model_tensor *outputs);

// Gives back `count` outputs of this model, and leaves them absent.
void model_release(model_instance *model, model_tensor *outputs, int64_t count);

// A state is one stream of runs. It holds key/value caches, which start empty, and the model's variables.
model_status model_create_state(model_instance *model, model_state **result);
model_status model_copy_state(model_state *state, model_state **result);
void model_destroy_state(model_state *state);

// What went wrong in the last call that failed on this thread. It is never null, and lasts until the next one fails.
const char *model_last_error(void);

#ifdef __cplusplus
}
#endif

#endif
