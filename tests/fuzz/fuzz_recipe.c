/* A job as a YAML recipe or as JSON. Whatever is accepted must reach a peer unchanged and give finite rates.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/settings/recipe.h"
#include "ps/optimizer/learning_rate.h"
#include "vision/plan.h"

static struct error err;

static void check_job(const struct job *job)
{
    static struct job received;
    static char *names[] = {"a", "b"};
    struct image_data_info data_info = {
        .train_samples = 10000, .val_samples = 7, .class_count = 2, .class_names = names};
    struct plan *plan = plan_create(job, &data_info, &err);
    char *text = job_to_json(plan ? &plan->job : job);
    if (!job_from_json(&received, text, &err) || job_digest(&received) != job_digest(plan ? &plan->job : job))
        abort();
    free(text);
    for (uint64_t step = plan ? plan->layout->total_steps : 0; step > 0; step /= 3) {
        double rate = rate_at_step(&plan->job.training.schedule, plan->layout, step);
        if (!isfinite(rate) || rate < 0) abort();
    }
    plan_destroy(plan);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct settings settings;
    settings_init(&settings);
    if (recipe_parse(&settings, COMMAND_TRAIN, (const char *)data, size, &err)) check_job(&settings.job);
    char *text = strndup((const char *)data, size);
    if (job_from_json(&settings.job, text, &err)) check_job(&settings.job);
    free(text);
    return 0;
}
