#include "common/settings/points.h"

#include <string.h>

#include "common/settings/value.h"

static bool take_point(const char **cursor, bool with_rate, struct point *point)
{
    *point = (struct point){0};
    if (!value_take_real(cursor, &point->at)) return false;
    if (with_rate && (*(*cursor)++ != ':' || !value_take_real(cursor, &point->rate))) return false;
    return point->at >= 0 && point->rate >= 0 && (**cursor == '\0' || *(*cursor)++ == ',');
}

bool points_parse(struct points *points, const struct schedule_settings *schedule, struct error *err)
{
    bool with_rates = schedule->points[0];
    const char *name = with_rates ? "--lr-points" : "--lr-drops";
    const char *text = with_rates ? schedule->points : schedule->drops;
    points->count = 0;
    if (!with_rates && strcmp(text, NO_DROPS) == 0) return true;
    for (const char *cursor = text; *cursor; points->count++) {
        if (points->count == MAX_POINTS)
            return error_usage(err, "%s is too long; give at most %d", name, MAX_POINTS);
        struct point *point = &points->points[points->count];
        if (!take_point(&cursor, with_rates, point) || (points->count > 0 && point->at <= point[-1].at))
            return error_usage(err, "%s cannot be '%s'; write it in rising order, like %s", name, text,
                               with_rates ? "0:0.1,30:0.01" : "30,60,80");
    }
    return true;
}
