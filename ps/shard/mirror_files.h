/* mirror_files.h: a server's --dir as a mirror_disk. */
#pragma once
#include "ps/run/copy_files.h"
#include "ps/shard/mirror_folder.h"

/* Blocks. Makes the folder and finds what it holds. Borrows `files`, whose thread may be set later, and
 * `run`. */
bool mirror_files_open(struct mirror_folder *folder, struct copy_files *files, const struct run_settings *run,
                       const struct settled_job *settled, struct error *err);
