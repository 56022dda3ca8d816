#include "feeder/process.h"

#include "common/host.h"
#include "common/log.h"
#include "common/member/member_process.h"
#include "common/util.h"
#include "feeder/server.h"

struct feeder_process {
    const struct settings *settings;
    struct member *member;
    struct job job; /* With this host's paths. */
    struct dataset *dataset;
    const struct plan *plan;
    struct names reading; /* For the chief to repeat. */
    Wire__Dataset report;
    struct feeder_server *server;
};

static const Wire__Dataset *open_data(void *context, const struct joined_job *job, struct error *err)
{
    struct feeder_process *process = context;
    const struct data_settings *own = &vision_of(&process->settings->job)->data;
    struct data_settings *data = &vision_of(&process->job)->data;
    if (!job_from_json(&process->job, job->requested_text, err)) return NULL;
    const struct {
        const char *option, *own;
        char *in_job;
    } paths[] = {{"data", own->path, data->path},       {"val", own->val, data->val},
                 {"labels", own->labels, data->labels}, {"val-labels", own->val_labels, data->val_labels},
                 {"images", own->images, data->images}, {"classes", own->classes, data->classes}};
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        if (settings_given(process->settings, paths[i].option))
            copy_text(paths[i].in_job, OPTION_TEXT_BYTES, paths[i].own);
    process->dataset = dataset_open_for_job(&process->job, job->briefing, err);
    if (!process->dataset) return NULL;
    dataset_explain(process->dataset, &process->reading);
    if (!dataset_check_classes(process->dataset, err)) return NULL;
    struct dataset_info info = data_info_pack(dataset_describe(process->dataset), true);
    process->report = dataset_to_wire(&info);
    process->report.reading = process->reading.items;
    process->report.n_reading = process->reading.count;
    bool described = info.details && process->report.details;
    json_decref(info.details);
    if (!described) error_fail(err, "no memory to describe the data; free some memory");
    return described ? &process->report : NULL;
}

static void fail(void *context, const struct error *err)
{
    member_fail(((struct feeder_process *)context)->member, err);
}

/* From the job as the chief has settled it, which has the chief's paths. */
static bool make_plan(void *context, const struct joined_job *joined, struct error *err)
{
    struct feeder_process *process = context;
    if (process->plan) return true;
    struct dataset_info info = dataset_from_wire(joined->dataset);
    process->plan = plan_from_json(joined->settled_text, &info, err);
    json_decref(info.details);
    return process->plan != NULL;
}

static bool start(void *context, const struct joined_job *joined, struct error *err)
{
    (void)joined;
    struct feeder_process *process = context;
    struct feeder_server_config config = {
        member_net(process->member), process->dataset, process->plan, process->settings, fail, process};
    if (!process->server) process->server = feeder_server_create(&config, err);
    return process->server != NULL;
}

static void on_chief(void *context, const struct link_event *event)
{
    struct feeder_process *process = context;
    if (event->kind != LINK_UP) return;
    Wire__Ready ready = ready_to_wire(host_cpu_model(), process->plan->layout->digest);
    outbox_send(net_outbox(member_net(process->member)), event->link, ENVELOPE(READY, ready, &ready), NULL);
}

int feeder_main(const struct settings *settings)
{
    struct error err;
    struct feeder_process process = {.settings = settings};
    struct member_role role = {.role = WIRE__ROLE__ROLE_FEEDER,
                               .context = &process,
                               .describe_data = open_data,
                               .prepare = make_plan,
                               .start = start,
                               .on_chief = on_chief};
    process.member = member_process_start(settings, &role, &err);
    if (!process.member) return log_failure(&err);
    return uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}
