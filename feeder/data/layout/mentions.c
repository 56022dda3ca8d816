#include "feeder/data/layout/mentions.h"

#include <stdio.h>

#include "common/util.h"
#include "feeder/data/text.h"

/* A README may name a few images. JSON may have a long list of something else before it names any. */
enum { MANY_MENTIONS = 24, SEARCHED_BYTES = 256 << 20 };

static void list_inner_folders(const struct stock *stock, struct string_map *names)
{
    struct error ignored;
    for (size_t i = 1; i < stock->folder_count; i++) {
        const struct stock_folder *folder = &stock->folders[i];
        if (folder->own_images > 0 && stock->folders[folder->parent].class_name)
            string_map_add(names, path_name(folder->path), 0, &ignored);
    }
}

static bool is_mention(struct stock *stock, const struct string_map *inner_folders, const char *word)
{
    if (strstr(word, "://")) return false; /* Where an image came from says nothing about its class. */
    if (!has_image_extension(word))
        return strchr(word, '/') && string_map_find(inner_folders, path_name(word));
    int32_t image = stock_search(stock, path_name(word), NO_IMAGE);
    return image != NO_IMAGE && stock->folders[stock->images[image].folder].class_name;
}

static bool mentions_images(const char *path, struct stock *stock, const struct string_map *inner_folders)
{
    FILE *file = fopen(path, "rbe");
    if (!file) return false;
    const char *separators = has_extension(path, "json jsonl") ? "\"" : "\"\r\n\t,;| ";
    size_t mentions = 0, enough = MIN_OF(MANY_MENTIONS, MAX_OF(stock->image_count / 2, 2)), length = 0;
    struct path word;
    for (int bytes = 0, letter = 0; letter != EOF && mentions < enough && bytes < SEARCHED_BYTES; bytes++) {
        letter = getc_unlocked(file);
        if (letter == 0) continue; /* ASCII in UTF-16. */
        if (letter != EOF && !strchr(separators, letter)) {
            if (length + 1 < sizeof word.text) word.text[length++] = (char)(letter == '\\' ? '/' : letter);
            continue;
        }
        if (length > 0 && word.text[length - 1] == '/') length--;
        word.text[length] = '\0';
        mentions += is_mention(stock, inner_folders, word.text);
        length = 0;
    }
    fclose(file);
    return mentions == enough;
}

const char *find_file_about_images(const struct names *files, struct stock *stock)
{
    struct string_map inner_folders = {0};
    list_inner_folders(stock, &inner_folders);
    const char *found = NULL;
    for (size_t i = 0; !found && i < files->count; i++)
        if (!has_extension(files->items[i], "mat") && mentions_images(files->items[i], stock, &inner_folders))
            found = files->items[i];
    string_map_free(&inner_folders);
    return found;
}

/* A list of where the images came from does not count, as in is_mention. */
static size_t count_rows(const char *path)
{
    struct text text;
    struct error ignored;
    size_t rows = 0;
    if (text_load(&text, path, SEARCHED_BYTES, &ignored))
        for (char *line; (line = text_next_line(&text));) rows += text_trim(line)[0] && !strstr(line, "://");
    text_free(&text);
    return rows;
}

const char *find_table_with_row_for_each(const struct names *files, size_t split_images, size_t all_images)
{
    for (size_t i = 0; i < files->count; i++) {
        size_t rows = has_extension(files->items[i], "csv tsv jsonl") ? count_rows(files->items[i]) : 0;
        /* Among a few, the counts may be equal by chance. */
        if (rows >= MANY_MENTIONS && (rows == split_images || rows == split_images + 1 ||
                                      rows == all_images || rows == all_images + 1))
            return files->items[i];
    }
    return NULL;
}
