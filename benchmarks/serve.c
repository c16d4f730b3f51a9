/* Calls a SavedModel through TensorFlow's C library, the runtime inside TF Serving.
 *
 *   serve SAVED_MODEL < request > response
 *
 * The request has the number of inputs, and for each "operation index type rank sizes... values...";
 * then the number of outputs, and for each "operation index". A string is "x" and its bytes in
 * hexadecimal. The response has a line of values for each output.
 * benchmarks/runtimes.py speaks both.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensorflow/c/c_api.h"

enum { MOST_TENSORS = 1024, MOST_AXES = 8 };

static void require(int holds, const char *message) {
  if (!holds) {
    fprintf(stderr, "%s\n", message);
    exit(1);
  }
}

static long read_count(long most) {
  long count;
  require(scanf("%ld", &count) == 1 && count >= 0 && count <= most, "A count is out of range.");
  return count;
}

static char *read_word(void) {
  char *word;
  require(scanf("%ms", &word) == 1, "The request ends early.");
  return word;
}

static TF_Output read_port(TF_Graph *graph) {
  char *name = read_word();
  TF_Output port = {TF_GraphOperationByName(graph, name), (int)read_count(MOST_TENSORS)};
  require(port.oper != NULL, "The graph has no such operation.");
  free(name);
  return port;
}

static void decode_string(char *word, TF_TString *string) {
  size_t size = strlen(word) / 2;
  for (size_t i = 0; i < size; i++) {
    char digits[] = {word[2 * i + 1], word[2 * i + 2], 0};
    word[i] = (char)strtol(digits, NULL, 16);
  }
  TF_StringInit(string);
  TF_StringCopy(string, word, size);
}

static TF_Tensor *read_tensor(void) {
  TF_DataType type = (TF_DataType)read_count(TF_STRING);
  int rank = (int)read_count(MOST_AXES);
  int64_t sizes[MOST_AXES], count = 1;
  for (int axis = 0; axis < rank; axis++) count *= sizes[axis] = read_count(1 << 20);
  size_t width = type == TF_STRING ? sizeof(TF_TString) : TF_DataTypeSize(type);
  TF_Tensor *tensor = TF_AllocateTensor(type, sizes, rank, count * width);
  void *data = TF_TensorData(tensor);
  for (int64_t i = 0; i < count; i++) {
    char *word = read_word();
    if (type == TF_FLOAT) ((float *)data)[i] = strtof(word, NULL);
    if (type == TF_DOUBLE) ((double *)data)[i] = strtod(word, NULL);
    if (type == TF_STRING) decode_string(word, (TF_TString *)data + i);
    free(word);
  }
  return tensor;
}

static void print_tensor(TF_Tensor *tensor) {
  TF_DataType type = TF_TensorType(tensor);
  void *data = TF_TensorData(tensor);
  for (int64_t i = 0; i < TF_TensorElementCount(tensor); i++) {
    if (type == TF_FLOAT) printf(" %.9g", ((float *)data)[i]);
    if (type == TF_BOOL) printf(" %d", ((unsigned char *)data)[i]);
    if (type == TF_STRING) {
      TF_TString *string = (TF_TString *)data + i;
      const unsigned char *bytes = (const unsigned char *)TF_StringGetDataPointer(string);
      printf(" x");
      for (size_t j = 0; j < TF_StringGetSize(string); j++) printf("%02x", bytes[j]);
    }
  }
  printf("\n");
}

int main(int argc, char **argv) {
  require(argc == 2, "Usage: serve SAVED_MODEL < request");
  const char *tag = "serve";
  TF_Status *status = TF_NewStatus();
  TF_Graph *graph = TF_NewGraph();
  TF_Session *session = TF_LoadSessionFromSavedModel(TF_NewSessionOptions(), NULL, argv[1], &tag, 1,
                                                     graph, NULL, status);
  require(TF_GetCode(status) == TF_OK, TF_Message(status));

  static TF_Output inputs[MOST_TENSORS], outputs[MOST_TENSORS];
  static TF_Tensor *given[MOST_TENSORS], *found[MOST_TENSORS];
  int input_count = (int)read_count(MOST_TENSORS);
  for (int i = 0; i < input_count; i++) {
    inputs[i] = read_port(graph);
    given[i] = read_tensor();
  }
  int output_count = (int)read_count(MOST_TENSORS);
  for (int i = 0; i < output_count; i++) outputs[i] = read_port(graph);

  TF_SessionRun(session, NULL, inputs, given, input_count, outputs, found, output_count, NULL, 0,
                NULL, status);
  require(TF_GetCode(status) == TF_OK, TF_Message(status));
  for (int i = 0; i < output_count; i++) print_tensor(found[i]);
  return 0;
}
