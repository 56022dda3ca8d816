#include "vision/task/folder_name.h"

#include <libgen.h>
#include <stdlib.h>

#include "common/util.h"

enum { ENDING_BYTES = 130 };

static void name_after_data(const struct job *job, char ending[ENDING_BYTES])
{
    char data[PATH_MAX];
    copy_text(data, sizeof data, vision_of(job)->data.path);
    if (basename(data)[0] == '.' && !realpath(vision_of(job)->data.path, data))
        copy_text(data, sizeof data, "data");
    snprintf(ending, ENDING_BYTES, "-%.128s", basename(data));
}

void default_folder_name(const struct job *job, char path[PATH_MAX])
{
    char ending[ENDING_BYTES];
    name_after_data(job, ending);
    snprintf(path, PATH_MAX, DEFAULT_FOLDERS "/%s%.64s%s",
             vision_of(job)->objective.kind == OBJECTIVE_MOCO ? "moco-" : "", vision_of(job)->model.name,
             ending);
}

bool may_be_default_folder(const struct job *job, const char *path)
{
    char ending[ENDING_BYTES];
    name_after_data(job, ending);
    return has_suffix(path, ending);
}
