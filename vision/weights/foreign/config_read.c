/* Tells whose config.json lies beside a file of weights, and hands it to that reader. */
#include "vision/weights/foreign/config.h"

bool config_read(struct weights *weights, struct error *err)
{
    json_t *config = NULL;
    if (!config_open(weights, "config.json", &config, err)) return false;
    bool applied = true;
    if (config_get(config, "architecture"))
        applied = timm_config_apply(weights, config, err);
    else if (config_get(config, "model_type"))
        applied = transformers_config_apply(weights, config, err);
    else if (config)
        weights_note(weights, "the config.json beside it is ignored, since it names no architecture");
    json_decref(config);
    return applied;
}
