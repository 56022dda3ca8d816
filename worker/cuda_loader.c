#include "worker/cuda_loader.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/util.h"
#include "worker/cuda/module.h"

enum { CUDA_MAJOR = 13, OLDEST_CUDNN = 91200, DRIVER_IS_STUB = 34, DRIVER_NO_DEVICE = 100 };

static struct {
    const struct cuda_module *module;
    bool gpu_present;
    struct error error;
} loaded;

typedef void (*any_function)(void);

static any_function find_function(void *library, const char *name)
{
    any_function function = NULL;
    void *address = dlsym(library, name);
    memcpy(&function, &address, sizeof function);
    return function;
}

/* An empty folder leaves the search to the dynamic linker. A library that is opened `apart` does not take its
 * name from others. */
static void *open_library(const char *folder, const char *file, bool apart)
{
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s%s%s", folder, *folder ? "/" : "", file) >= (int)sizeof path)
        return NULL;
    return apart ? dlmopen(LM_ID_NEWLM, path, RTLD_NOW) : dlopen(path, RTLD_NOW);
}

static void *open_in(const char *folder, const char *file)
{
    return open_library(folder, file, false);
}

static bool check_driver(struct error *err)
{
    /* Streams share 8 of the GPU's queues by default, and would then wait for one another's work. */
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", false);
    loaded.gpu_present = access("/dev/nvidiactl", F_OK) == 0;
    void *driver = open_in("", "libcuda.so.1");
    int (*start)(unsigned) = driver ? (int (*)(unsigned))find_function(driver, "cuInit") : NULL;
    int (*get_version)(int *) = driver ? (int (*)(int *))find_function(driver, "cuDriverGetVersion") : NULL;
    /* The toolkit has a library of that name too, which is only for linking. */
    const int status = start && get_version ? start(0) : DRIVER_IS_STUB;
    if (status == DRIVER_IS_STUB)
        return error_fail(err,
                          "there is no NVIDIA driver (libcuda.so.1); install version 580 or later, give a "
                          "container the GPUs with --gpus, or use --device cpu");
    if (status == DRIVER_NO_DEVICE) {
        loaded.gpu_present = false;
        return error_fail(
            err,
            "the NVIDIA driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu");
    }
    if (status != 0)
        return error_fail(
            err, "the NVIDIA driver does not start (CUDA error %d); check nvidia-smi, or use --device cpu",
            status);
    loaded.gpu_present = true;
    int version = 0;
    if (get_version(&version) != 0 || version / 1000 < CUDA_MAJOR)
        return error_fail(
            err,
            "the NVIDIA driver is for CUDA %d.%d, and Belfry needs CUDA 13; install version 580 or "
            "later, or on a data-centre GPU NVIDIA's cuda-compat-13-0, or use --device cpu",
            version / 1000, version % 1000 / 10);
    return true;
}

/* Adds the folders that match `tail` below each of the colon-separated `roots`. */
static void add_folders(glob_t *folders, const char *roots, const char *tail)
{
    while (roots && *roots) {
        const int length = (int)strcspn(roots, ":");
        char pattern[PATH_MAX];
        if (length > 0 &&
            snprintf(pattern, sizeof pattern, "%.*s/%s", length, roots, tail) < (int)sizeof pattern)
            glob(pattern, GLOB_BRACE | GLOB_ONLYDIR | (folders->gl_pathv ? GLOB_APPEND : 0), NULL, folders);
        roots += length + (roots[length] == ':');
    }
}

/* Toolkits, then the wheels of every Python that the user can reach. */
static void list_folders(glob_t *folders)
{
#define WHEELS "nvidia/{cu13,cudnn}/lib"
#define PREFIX_WHEELS "lib/python3*/{site,dist}-packages/" WHEELS
    add_folders(folders, getenv("LD_LIBRARY_PATH"), ".");
    add_folders(folders, getenv("CUDA_HOME"), "{lib64,lib}");
    add_folders(folders, getenv("VIRTUAL_ENV"), PREFIX_WHEELS);
    add_folders(folders, getenv("CONDA_PREFIX"), "{lib," PREFIX_WHEELS "}");
    add_folders(folders, getenv("PYTHONPATH"), WHEELS);
    add_folders(folders, getenv("PATH"), "../" PREFIX_WHEELS);
    add_folders(folders, getenv("HOME"), ".local/" PREFIX_WHEELS);
    if (!getenv("CUDA_HOME")) add_folders(folders, "/usr/local", "{cuda,cuda-13*}/lib64");
}

/* Number 0 is the dynamic linker's own search. */
static const char *folder_at(const glob_t *folders, size_t number)
{
    return number == 0 ? "" : folders->gl_pathv[number - 1];
}

static bool load_library(const glob_t *folders, const char *file, const char *wheel, struct error *err)
{
    for (size_t i = 0; i <= folders->gl_pathc; i++)
        if (open_in(folder_at(folders, i), file)) return true;
    return error_fail(err,
                      "%s was not found; install the CUDA 13 toolkit or run `pip install '%s==13.*'`, or add "
                      "its folder to LD_LIBRARY_PATH",
                      file, wheel);
}

#define CUDNN_REMEDY                                                                                         \
    "install cuDNN 9.12 or later for CUDA 13, as with `pip install -U nvidia-cudnn-cu13`, or put its "       \
    "folder first in LD_LIBRARY_PATH"

/* Asks the graph library itself, because libcudnn.so.9 aborts the process where that one is missing. */
static bool cudnn_suits(void *graph, const char *folder, struct error *err)
{
    size_t (*get_version)(void) = (size_t(*)(void))find_function(graph, "cudnnGetVersion");
    size_t (*get_cuda)(void) = (size_t(*)(void))find_function(graph, "cudnnGetCudartVersion");
    const size_t version = get_version ? get_version() : 0, cuda = get_cuda ? get_cuda() / 1000 : 0;
    if (version >= OLDEST_CUDNN && cuda == CUDA_MAJOR) return true;
    return error_fail(err, "the cuDNN in %s is version %zu.%zu for CUDA %zu; " CUDNN_REMEDY, folder,
                      version / 10000, version / 100 % 100, cuda);
}

/* All parts come from one folder: found by name alone, they could be of different versions. */
static bool load_cudnn_parts(const char *folder, struct error *err)
{
    static const char *const parts[] = {"libcudnn_graph.so.9", "libcudnn_engines_precompiled.so.9",
                                        "libcudnn_engines_runtime_compiled.so.9", "libcudnn_heuristic.so.9",
                                        "libcudnn.so.9"};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (!open_in(folder, parts[i]))
            return error_fail(err, "the cuDNN in %s is incomplete (%s); " CUDNN_REMEDY, folder, dlerror());
    return true;
}

/* The builds for CUDA 12 and 13 have the same file names and cannot be unloaded, so each is looked at apart.
 * Where the C library cannot do that, the first one found has to serve. */
static bool load_cudnn(const glob_t *folders, struct error *err)
{
    error_format(err, ERROR_FAILED, "cuDNN 9 was not found; " CUDNN_REMEDY);
    for (size_t i = 0; i <= folders->gl_pathc; i++) {
        void *graph = open_library(folder_at(folders, i), "libcudnn_graph.so.9", true);
        const bool apart = graph != NULL;
        if (!apart) graph = open_in(folder_at(folders, i), "libcudnn_graph.so.9");
        if (!graph) continue;
        char folder[PATH_MAX] = "";
        dlinfo(graph, RTLD_DI_ORIGIN, folder);
        const bool suits = cudnn_suits(graph, folder, err);
        dlclose(graph);
        if (suits) return load_cudnn_parts(folder, err);
        if (!apart) break;
    }
    return false;
}

static bool load_libraries(struct error *err)
{
    glob_t folders = {0};
    list_folders(&folders);
    const bool found = load_library(&folders, "libcudart.so.13", "nvidia-cuda-runtime", err) &&
                       load_library(&folders, "libcublasLt.so.13", "nvidia-cublas", err) &&
                       load_library(&folders, "libcublas.so.13", "nvidia-cublas", err) &&
                       load_cudnn(&folders, err);
    globfree(&folders);
    return found;
}

static bool holds_module(const char *folder, const char *below, char path[PATH_MAX])
{
    return snprintf(path, PATH_MAX, "%s/%s%s", folder, below, CUDA_MODULE_FILE) < PATH_MAX &&
           access(path, F_OK) == 0;
}

bool cuda_backend_find(char path[PATH_MAX], struct error *err)
{
    char home[PATH_MAX] = "";
    if (readlink("/proc/self/exe", home, sizeof home - 1) > 0) *strrchr(home, '/') = '\0';
    bool found = holds_module(home, "", path) || holds_module(home, "../lib/belfry/", path);
    glob_t folders = {0};
    add_folders(&folders, getenv("LD_LIBRARY_PATH"), ".");
    for (size_t i = 0; i < folders.gl_pathc && !found; i++)
        found = holds_module(folders.gl_pathv[i], "", path);
    globfree(&folders);
    if (found) return true;
    return error_fail(err,
                      "this build has no CUDA backend (%s beside the program); build again with the CUDA 13 "
                      "toolkit and cuDNN installed, or use --device cpu",
                      CUDA_MODULE_FILE);
}

static bool load_module(struct error *err)
{
    char path[PATH_MAX];
    if (!check_driver(err) || !cuda_backend_find(path, err) || !load_libraries(err)) return false;
    void *library = open_in("", path);
    if (!library)
        return error_fail(err, "the CUDA backend does not load (%s); build it again on this host", dlerror());
    const struct cuda_module *module = dlsym(library, CUDA_MODULE_SYMBOL);
    if (!module || module->bytes != sizeof *module || strcmp(module->version, BELFRY_VERSION) != 0)
        return error_fail(err, "%s belongs to another version of Belfry; build or install both together",
                          path);
    int count = 0;
    if (!module->backend.count_devices(&count, err)) return false;
    loaded.module = module;
    return true;
}

static void load_once(void)
{
    load_module(&loaded.error);
}

const struct backend *cuda_backend_load(bool *gpu_present, struct error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    *gpu_present = loaded.gpu_present;
    if (loaded.module) return &loaded.module->backend;
    *err = loaded.error;
    return NULL;
}
