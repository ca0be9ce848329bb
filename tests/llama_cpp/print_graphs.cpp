// Preloaded into a real ggml. Appends a line to $GGML_GRAPHS for each graph that runs: the operation and the
// shape of each node, in order.

#include <dlfcn.h>

#include <cstdint>
#include <cstdlib>
#include <fstream>

// The start of a ggml_tensor.
struct GraphNode {
  int type;
  void* buffer;
  int64_t extents[4];
};

extern "C" {

int ggml_graph_n_nodes(void* graph);
GraphNode* ggml_graph_node(void* graph, int index);
const char* ggml_op_desc(const GraphNode* node);

int ggml_backend_sched_graph_compute_async(void* scheduler, void* graph) {
  if (const char* path = std::getenv("GGML_GRAPHS")) {
    std::ofstream file(path, std::ios::app);
    for (int i = 0; i < ggml_graph_n_nodes(graph); ++i) {
      const GraphNode* node = ggml_graph_node(graph, i);
      file << ggml_op_desc(node);
      for (const int64_t extent : node->extents) file << ':' << extent;
      file << ' ';
    }
    file << '\n';
  }
  return reinterpret_cast<int (*)(void*, void*)>(dlsym(RTLD_NEXT, __func__))(scheduler, graph);
}
}
