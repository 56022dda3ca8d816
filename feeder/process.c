#include "feeder/process.h"

#include "common/host.h"
#include "common/log.h"
#include "common/net/member.h"
#include "common/util.h"
#include "feeder/server.h"

struct feeder_process {
    const struct settings *settings;
    struct member *member;
    struct job job; /* With this host's paths. */
    struct dataset *dataset;
    const struct plan *plan;
    struct names reading; /* For the chief to repeat. */
    struct feeder_server *server;
};

static const struct data_facts *open_data(void *context, const struct joined_job *job, struct error *err)
{
    struct feeder_process *process = context;
    const struct data_settings *own = &process->settings->job.data;
    struct data_settings *data = &process->job.data;
    process->job = job->requested;
    const struct {
        const char *option, *own;
        char *in_job;
    } paths[] = {{"data", own->path, data->path},       {"val", own->val, data->val},
                 {"labels", own->labels, data->labels}, {"val-labels", own->val_labels, data->val_labels},
                 {"images", own->images, data->images}, {"classes", own->classes, data->classes}};
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        if (settings_given(process->settings, paths[i].option))
            copy_text(paths[i].in_job, OPTION_TEXT_BYTES, paths[i].own);
    process->dataset = dataset_open_for_job(&process->job, job->image_record, err);
    if (!process->dataset) return NULL;
    dataset_explain(process->dataset, &process->reading);
    process->dataset->facts.reading = process->reading.items;
    process->dataset->facts.reading_lines = process->reading.count;
    return dataset_check_classes(process->dataset, err) ? dataset_facts(process->dataset) : NULL;
}

static void fail(void *context, const struct error *err)
{
    member_fail(((struct feeder_process *)context)->member, err);
}

static bool start(void *context, const struct plan *plan, struct error *err)
{
    struct feeder_process *process = context;
    process->plan = plan;
    struct feeder_server_config config = {
        member_net(process->member), process->dataset, plan, process->settings, fail, process};
    process->server = feeder_server_create(&config, err);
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
                               .open_data = open_data,
                               .start = start,
                               .on_chief = on_chief};
    process.member = member_create(settings, &role, &err);
    if (!process.member) return log_failure(&err);
    return uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}
