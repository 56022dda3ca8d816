/* Linked into every test that reads options, as main() does this for the program. */
#include "vision/options/options.h"

__attribute__((constructor)) static void declare_options(void)
{
    settings_declare(&vision_option_table);
}
