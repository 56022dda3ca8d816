/* belfry recipes: lists the built-in recipes, or prints one. */
#include <string.h>

#include "cli/commands.h"
#include "common/log.h"
#include "common/settings/recipe.h"
#include "vision/options/options.h"

static void list_recipes(void)
{
    for (const struct recipe *recipe = builtin_recipes; recipe->name; recipe++) {
        const char *summary = recipe->text + strspn(recipe->text, "# ");
        printf("%-19s %.*s\n", recipe->name, (int)strcspn(summary, "\n"), summary);
    }
}

int recipes_main(const struct settings *settings)
{
    struct error err;
    if (settings->argument_count == 0) {
        list_recipes();
        return 0;
    }
    if (settings->argument_count > 1) {
        error_usage(&err, "one recipe is printed at a time; give one name, or none for the list");
        return log_failure(&err);
    }
    const struct recipe *recipe = recipe_find(settings->arguments[0], &err);
    if (!recipe) return log_failure(&err);
    fputs(recipe->text, stdout);
    return 0;
}
