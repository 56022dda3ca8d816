#include "common/net/joined_job.h"

#include <stdlib.h>
#include <string.h>

#include "common/util.h"

static bool adopt(struct job *job, char **kept, const char *text, struct error *err)
{
    if (!job_from_json(job, text, err)) return error_wrap(err, "the chief's job");
    free(*kept);
    *kept = strdup(text);
    return *kept || error_fail(err, "no memory for the job; free some memory");
}

static bool is_another(const struct joined_job *joined, const Wire__Job *job, const struct data_facts *facts)
{
    if (joined->requested_text && strcmp(joined->requested_text, job->requested) != 0) return true;
    if (!*job->settled || !joined->plan) return false;
    return strcmp(joined->settled_text, job->settled) != 0 || !data_facts_equal(facts, &joined->plan->facts);
}

bool joined_job_take(struct joined_job *joined, const Wire__Job *job, const char *chief, struct error *err)
{
    struct data_facts facts = {0};
    if (*job->settled && !facts_from_wire(&facts, job->facts))
        return error_fail(err, "the chief at %s sent a malformed job; run the same build everywhere", chief);
    if (is_another(joined, job, &facts))
        return error_fail(err,
                          "the chief at %s now runs another job than the one this process joined; "
                          "start this process again to work on the new one",
                          chief);
    copy_text(joined->engines, sizeof joined->engines, job->engines);
    joined->autotune = job->autotune;
    if (!joined->requested_text && !adopt(&joined->requested, &joined->requested_text, job->requested, err))
        return false;
    if (!joined->image_record && !(joined->image_record = strdup(job->image_record)))
        return error_fail(err, "no memory for the job; free some memory");
    if (!*job->settled || joined->plan) return true;
    struct job settled;
    if (!adopt(&settled, &joined->settled_text, job->settled, err)) return false;
    joined->plan = plan_create(&settled, &facts, err);
    return joined->plan != NULL;
}
